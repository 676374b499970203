sources:
  - name: eta
    url: sqlite:///source.db
    predictions: {table: p, key: id, time: t, value: v, model: model, arrived: id, timezone: Europe/Oslo}
    actuals: {table: a, value: {sql: "y + 0"}, arrived: id}
    segments: [city]
    windows: [24h, 7d]
    alerts: [{name: high, metric: mae, window: 24h, above: 4}]
