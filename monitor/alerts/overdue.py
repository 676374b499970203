"""The `overdue` alert: clearly fewer actuals have come than usually have by that age."""

import math
from dataclasses import replace

from monitor.alerts.arrival_check import ArrivalCheck
from monitor.alerts.evaluation import Evaluation
from monitor.alerts.incident import Finding, advance, patience_of
from monitor.base.times import iso, roughly
from monitor.metrics.sums import Series
from monitor.windows import actuals_in
from monitor.windows.learning import restarted
from monitor.windows.memory import ArrivalMemory
from monitor.windows.shortfall import LOW

_RECOVERED = 0.85  # of the expected actuals


def check_overdue(run: Evaluation, series: Series, check: ArrivalCheck | None, now: float) -> None:
    subject, shortfall = run.subject("overdue"), check.shortfall if check else None
    run.watched[subject] = LOW if shortfall else math.nan
    if run.is_muted("overdue", now):
        run.close("overdue", now)
    elif run.alerts_named("stale"):  # one cause gives one alert
        run.close("overdue", now, "Closed: the model is stale.")
    elif check and not shortfall:
        run.notes["overdue"] = "still learning"
        run.close("overdue", now, "Closed: what is usual must be learnt anew.")  # as after a rebuild
    elif check and shortfall and check.is_overdue and (lacking := shortfall.run):
        run.values[subject.key], grid = lacking.come / lacking.expected, run.settings.grid
        since = iso(grid.start(grid.bucket(now - lacking.oldest - 1)))
        text = (
            f"Of the {lacking.expected:,.0f} actuals that would usually have come for the predictions since {since}, "
            f"{lacking.come:,.0f} have. They usually take {roughly(check.memory['delay']['seconds'])}"
        )
        _advance(run, series, check.memory, Finding("bad", text), now)
    elif check and shortfall and not math.isnan(ratio := shortfall.ratio):
        run.values[subject.key] = ratio
        if subject.key in run.open:
            text = f"{ratio:.0%} of the expected actuals have come"
            _advance(run, series, check.memory, Finding("good" if ratio >= _RECOVERED else "unclear", text), now)


def _advance(run: Evaluation, series: Series, memory: ArrivalMemory, finding: Finding, now: float) -> None:
    subject, incident, at = run.subject("overdue"), run.detectors.get("overdue", {}), run.settings.grid.bucket(now)
    patience = patience_of(run.settings.bucket.seconds)._replace(recover=0)
    # A lower rate of actuals can become the new normal, but a rate of none cannot.
    later = series.between(incident.get("fired", at) + patience.accept // 3, at)
    finding = replace(
        finding, is_acceptable=actuals_in(later).sum() > 0.01 * memory["share"] * later["predictions"].sum()
    )
    alert, incident = advance(run.open.get(subject.key), incident, finding, subject, now, at, patience)
    run.detectors["overdue"] = incident
    if alert:
        run.record(alert)
        if alert.is_accepted:
            run.detectors["arrivals"] = restarted(run.settings, memory, incident["normal_from"])
