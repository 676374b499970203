"""What a model's page was asked for, and what it shows from memory."""

from monitor.alerts.inputs.description import Bar
from monitor.alerts.inputs.state import ColumnStatus
from monitor.analysis.subject import Span
from monitor.base.errors import UsageError
from monitor.base.times import roughly
from monitor.config.alerts import matches
from monitor.export.snapshot import Snapshot
from monitor.metrics import early
from monitor.metrics.definition import Metric
from monitor.web.freshness import DaemonState
from monitor.web.query import Query
from monitor.web.wording import clock

MOST_BUCKETS, _MOST_BARS = 100_000, 64


class ModelPage:
    """Holds one request's choices: the model, the metric, the window and the span of the chart."""

    def __init__(self, daemon: DaemonState, snapshot: Snapshot, name: str, query: Query) -> None:
        settings, status = snapshot.settings, snapshot.models[name]
        self.settings, self.name, self.status, self.now, self._query = settings, name, status, daemon.now, query
        self.state = daemon.model_state(snapshot, status)
        # A forecast's early metrics go by the time of issue, which the buckets do not have.
        plotted = (*settings.catalog.metrics, *(() if settings.predictions.issued else early.METRICS))
        self.metrics = {metric.name: metric for metric in plotted}
        usual = "mae" if status.windows.is_scored or settings.predictions.issued else "prediction_mean"
        self.metric = self.metrics[query.choice("metric", list(self.metrics), usual)]
        self.window = query.choice("window", list(settings.window_sizes))
        lengths = (min(settings.longest * times, MOST_BUCKETS) for times in (1, 3, 12))
        self.lengths = {self._spell(length): length for length in lengths if length > 1} | {"all": MOST_BUCKETS}
        self.length = query.choice("span", list(self.lengths))
        self.is_pinned = bool(query.get("from") or query.get("to"))  # a fixed span, not one that follows the windows
        self.span = self._span(query.instant("from"), query.instant("to"))
        self.may_clip = query.get("scale") != "full"
        self.end = settings.grid.start(status.windows.end)
        sums = settings.catalog.sums(status.windows.sums)
        self.figures = [(metric, metric(sums).tolist()) for metric in settings.catalog.metrics]
        self.figures += [(metric, metric(status.newest).tolist()) for metric in early.METRICS if status.newest]
        self.columns = [(column, _bars(column)) for column in status.columns]
        self.error_alerts = [alert for alert in status.alerts if alert.metric not in ("", *early.KEYS)]
        self.excluded = {why: counts.tolist() for why, counts in settings.catalog.excluded(sums).items() if any(counts)}
        self.mutes = [(*mute.instants(settings.timezone), mute) for mute in settings.mute if matches(name, mute.models)]

    @property
    def breakdown_metrics(self) -> list[Metric]:
        return [self.metrics[key] for key in dict.fromkeys(("n", "mae", "rmse", "bias", "wape", self.metric.name))]

    def link_to_span(self, start: float, stop: float) -> str:
        return self._query.link(**{"from": clock(start), "to": clock(stop), "span": None})

    def link_to_neighbour(self, step: int) -> str:
        """To the span of the same length before this one (-1) or after it (1)."""
        start, stop = (bucket + step * self.span.length for bucket in self.span)
        return self.link_to_span(*Span(start, stop).instants(self.settings.grid))

    def _span(self, start: float | None, stop: float | None) -> Span:
        grid = self.settings.grid
        if start is not None and stop is not None and start >= stop:
            raise UsageError("from: it must lie before `to`")
        last = self.status.windows.end if stop is None else grid.bucket(stop - 1e-3) + 1
        first = max(last - self.lengths[self.length], grid.first) if start is None else grid.bucket(start)
        return Span(max(first, last - MOST_BUCKETS), max(last, first + 1))

    def _spell(self, buckets: int) -> str:
        size = self.settings.bucket
        return self.settings.grid.spell(buckets) if size.months else roughly(buckets * size.seconds)


def _bars(column: ColumnStatus) -> list[Bar]:
    """Of very many categories, those with most rows now or as usual."""
    bars = column.view.bars() if column.view else []
    kept = set(sorted(bars, key=lambda bar: -max(bar.now, bar.usual))[:_MOST_BARS])
    return [bar for bar in bars if bar in kept]
