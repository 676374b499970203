"""The `overdue` alert: clearly fewer actuals have come than usually have by that age."""

import math
from collections.abc import Mapping
from dataclasses import replace

from monitor.alerts.alert import Alert, AlertKey
from monitor.alerts.evaluation import Evaluation
from monitor.alerts.incident import Finding, Patience, advance, patience_of
from monitor.base.times import iso, roughly
from monitor.config import SourceSettings
from monitor.metrics.sums import Series
from monitor.windows import Windows, actuals_in
from monitor.windows.arrivals import Arrivals
from monitor.windows.check import ArrivalCheck, check_arrivals
from monitor.windows.learning import restarted
from monitor.windows.memory import ArrivalMemory
from monitor.windows.shortfall import LOW

_RECOVERED = 0.85  # of the expected actuals


def check_actuals(
    settings: SourceSettings,
    model: str,
    alerts: Mapping[AlertKey, Alert],
    memory: ArrivalMemory,
    series: Series,
    arrivals: Arrivals | None,
    now: float,
    shown: Windows | None,
) -> ArrivalCheck:
    """`check_arrivals` for a model with these open alerts, and the windows that it has shown so far."""
    return check_arrivals(
        settings,
        memory,
        series,
        arrivals,
        now,
        end=shown.end if shown and shown.is_scored else None,
        is_firing=any(alert.name in ("overdue", "stale") for alert in alerts.values()),
        is_muted=any(start <= now < stop for start, stop in settings.muted("overdue", model)),
    )


def check_overdue(run: Evaluation, series: Series, check: ArrivalCheck | None, now: float) -> None:
    subject, grid, found = run.subject("overdue"), run.settings.grid, check.shortfall if check else None
    alert, incident = run.open.get(subject.key), run.detectors.get("overdue", {})
    run.watched[subject] = LOW if found else math.nan
    if run.is_muted("overdue", now):
        run.close("overdue", now)
        return
    if run.alerts_named("stale"):  # one cause gives one alert
        run.close("overdue", now, "Closed: the model is stale.")
        return
    if check and not found:
        run.notes["overdue"] = "still learning"
        run.close("overdue", now, "Closed: what is usual must be learnt anew.")  # as after a rebuild
    if not check or not found or (math.isnan(found.ratio) and not check.is_overdue):
        return
    lacking = found.run if check.is_overdue else None
    run.values[subject.key] = lacking.come / lacking.expected if lacking else found.ratio
    if not alert and not lacking:
        return
    if lacking:
        since = iso(grid.start(grid.bucket(now - lacking.oldest - 1)))
        finding = Finding(
            "bad",
            f"Of the {lacking.expected:,.0f} actuals that would usually have come for the predictions since {since}, "
            f"{lacking.come:,.0f} have. They usually take {roughly(check.memory['delay']['seconds'])}",
        )
    else:
        text = f"{found.ratio:.0%} of the expected actuals have come"
        finding = Finding("good" if found.ratio >= _RECOVERED else "unclear", text)
    patience, at = Patience(0, patience_of(grid.size.seconds).accept), grid.bucket(now)
    later = series.between(incident.get("fired", at) + patience.accept // 3, at)
    some_come = actuals_in(later).sum() > 0.01 * check.memory["share"] * later["predictions"].sum()
    alert, incident = advance(alert, incident, replace(finding, is_acceptable=some_come), subject, now, at, patience)
    run.detectors["overdue"] = incident
    if alert:
        run.record(alert)
        if alert.is_accepted:
            run.detectors["arrivals"] = restarted(run.settings, check.memory, incident["normal_from"])
