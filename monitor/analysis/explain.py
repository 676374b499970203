"""Why a model's error changed: its window against a baseline.

What changed, where and since when comes from the stored sums. The source is asked only about the window's own rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monitor.analysis.explain_causes import (
    MOST_OUTLIERS,
    Cause,
    causes,
    describe_outliers,
    describe_value,
    find_outliers,
)
from monitor.analysis.explain_change import Change, against_the_time_before, mae, onset, total
from monitor.analysis.explain_distribution import distribution, worst_row
from monitor.analysis.explain_shares import Shares
from monitor.analysis.subject import Span, series_of_value, window_of
from monitor.breakdowns import Blocks
from monitor.config import SourceSettings
from monitor.errors import NoDataError, SourceError, UsageError
from monitor.metrics.sums import Label, Series, Sums
from monitor.report import Row, figures
from monitor.source.error_rows import ErrorRow, ErrorRows
from monitor.source.reader import Source
from monitor.store.buckets import Buckets
from monitor.times import DAY, Duration, iso, parse_instant, roughly

_FEWEST_BASELINE_BUCKETS = 12
_LOOK_BACK = 5  # baselines: the change may have begun before the first one


@dataclass(frozen=True)
class Question:
    model: str
    window: str
    size: int | None  # in buckets; None for all
    stop: int
    baseline: str | None
    rows: int


@dataclass(frozen=True)
class _Answer:
    summary: str
    causes: Sequence[Cause] = ()
    began: int | None = None


def explain(buckets: Buckets, source: Source, question: Question) -> Row:
    settings, model = source.settings, question.model
    grid, window = settings.grid, window_of(buckets, model, question.size, question.stop)
    series, change = _history(buckets, question, window)
    now, notes = total(series, window), list[str]()
    rows, worst = _ask_source(source, question, window, int(now["n"]), notes)
    recent = change.recent if change else window
    blocks = Blocks(buckets, model)
    parts = blocks.over(*(change.baseline if change else (window.start, window.start))), blocks.over(*recent)
    breakdowns = [Shares.of(name, series.layout, buckets.shelf.labels, *parts) for name in settings.breakdowns]

    if change and change.can_be_judged:
        answer = _answer(buckets, model, series, change, breakdowns, find_outliers(series, change, worst))
    else:
        answer = _Answer(_describe(model, now, breakdowns))
    if recent != window:
        notes.append(f"Nothing precedes the window, so its part {recent.words(grid)} is set against the part before.")
    elif change and not question.baseline and change.baseline.stop < window.start and answer.causes:
        notes.append("The change began before the window, so the baseline ends earlier too.")
    return {
        **{"summary": answer.summary, "source": settings.name, "model": model, "window": question.window},
        **window.times(grid),
        "changed": bool(answer.causes) if change and change.can_be_judged else None,
        "began": None if answer.began is None else iso(grid.start(answer.began)),
        "causes": [_cause_row(cause) for cause in answer.causes],
        **_figures(settings, now),
        "baseline": change and change.baseline.times(grid) | _figures(settings, change.before),
        "breakdowns": [row for shares in breakdowns for row in _share_rows(shares, has_baseline=change is not None)],
        **rows,
        "notes": notes,
    }


def _history(buckets: Buckets, question: Question, window: Span) -> tuple[Series, Change | None]:
    grid, text = buckets.shelf.settings.grid, question.baseline
    if text is None:
        length = max(grid.covering(28 * DAY), _FEWEST_BASELINE_BUCKETS, window.length)
        series = buckets.series(question.model, grid.first, window.stop, newest=window.length + _LOOK_BACK * length)
        return series, against_the_time_before(series, window, length)
    try:
        if ".." in text:
            zone = buckets.shelf.settings.timezone
            start, stop = (parse_instant(time, zone) for time in text.split("..", 1))
            baseline = Span(grid.bucket(start), grid.bucket(stop - 1e-3) + 1)
        else:
            length = grid.covering(Duration.parse(text).seconds)
            baseline = Span(max(window.start - length, grid.first), window.start)
    except ValueError as error:
        raise UsageError(f"--baseline: {error}") from None
    if baseline.length < 1 or baseline.stop > window.start:
        raise UsageError(f"--baseline must be a span that ends by the window's start, {iso(grid.start(window.start))}")
    series = buckets.series(question.model, baseline.start, window.stop)
    if (change := Change.between(series, baseline, window)) is None:
        raise NoDataError(f'no data: "{question.model}" has no pair in the baseline, {baseline.words(grid)}')
    first = int(series.buckets[0])
    return series, Change.between(series, Span(first, baseline.stop), window) or change


def _ask_source(
    source: Source, question: Question, window: Span, stored: int, notes: list[str]
) -> tuple[Row, list[ErrorRow]]:
    """The stored sums still tell most of the story when the source is down, or has purged these rows."""
    nothing: Row = {"quantiles": None, "histogram": [], "worst_percent": None, "worst_rows": []}
    try:
        errors = ErrorRows(source, question.model, *window.instants(source.settings.grid))
        ranking = errors.ranking(max(question.rows, MOST_OUTLIERS))
        spread = distribution(errors, ranking) if ranking else {}
    except SourceError as error:
        notes.append(f"The distribution and the worst rows are missing, as the source cannot be read: {error}")
        return nothing, []
    if ranking is None:
        notes.append("The distribution and the worst rows are missing: the source no longer holds the window's rows.")
        return nothing, []
    if abs(ranking.pairs - stored) > 0.1 * stored:
        notes.append(
            f"The distribution and the worst rows are of the {ranking.pairs:,} pairs that the source holds now; "
            f"the rest is of the {stored:,} that were stored."
        )
    weighted = source.settings.catalog.weighted
    listed = [worst_row(row, weighted=weighted) for row in ranking.worst[: question.rows]]
    return spread | {"worst_rows": listed}, ranking.worst


def _answer(
    buckets: Buckets, model: str, series: Series, change: Change, breakdowns: list[Shares], outliers: list[ErrorRow]
) -> _Answer:
    grid = buckets.shelf.settings.grid
    old, new = float(mae(change.before)), float(mae(change.after))

    def own_change(label: Label) -> tuple[Series, Change | None]:
        own = series_of_value(buckets, model, label, change.baseline.start, change.recent.stop)
        return own, Change.between(own, change.baseline, change.recent)

    def since(began: int) -> str:
        ago = roughly(grid.start(change.recent.stop) - grid.start(began))
        return f"It began about {iso(grid.start(began))}, {ago} before the window's end."

    if change.is_clear:
        found = causes(change, breakdowns, outliers)
        lead, began = found[0], onset(series, change)
        if lead.kind == "outliers":
            began = min(row.bucket for row in outliers)
        elif lead.kind in ("segment", "version") and lead.segment and lead.value is not None:
            own, alone = own_change(Label(lead.segment, lead.value))  # sharper than in the whole
            began = onset(own, alone) if alone and alone.is_clear else max(began, int(own.buckets[0]))
        percent = f" {abs(new / old - 1):.0%}" if old else ""
        moved = f"MAE {'rose' if new > old else 'fell'}{percent}, from {old:.4g} to {new:.4g}"
        return _Answer(f"{model}: {moved}, because {lead.words}. {since(began)}", found, began)

    steady = f"MAE is {new:.4g} against {old:.4g} in the baseline"
    # Trouble that is too small a part of the traffic to move the whole, or that a gain elsewhere hides.
    for shares in breakdowns:
        for row, _ in shares.standing_out(1):
            own, alone = own_change(Label(shares.breakdown, shares.values[row]))
            if alone and alone.score > shares.clear + 1 and alone.size > 0.25 * mae(alone.before):
                kind = "version" if shares.breakdown == "version" else "segment"
                cause = Cause(kind, describe_value(shares, row), None, shares.breakdown, shares.values[row])
                huge = [outlier for outlier in outliers if outlier.parts[shares.breakdown] == cause.value]
                if causes(alone, [], huge)[0].kind == "outliers":
                    continue
                began = onset(own, alone)
                return _Answer(f"{model}: {cause.words}, though overall {steady}. {since(began)}", [cause], began)
    if unheard_of := [row for row in outliers if abs(row.error) > 2 * change.before["worst"]]:
        cause = Cause("outliers", describe_outliers(unheard_of))
        began = min(row.bucket for row in unheard_of)
        return _Answer(f"{model}: {cause.words}, though overall {steady}.", [cause], began)
    return _Answer(f"{model}: no clear change. {steady}, which is within its usual variation.")


def _describe(model: str, now: Sums, breakdowns: Sequence[Shares]) -> str:
    """Without a baseline, where the error lies."""
    if not now["weight"]:
        return f"{model}: all {now['n']:,.0f} pairs have a weight of 0, so there is no error to explain."
    pairs = f"{now['n']:,.0f} pair{'s' * int(now['n'] != 1)}"
    summary = f"{model}: MAE is {float(mae(now)):.4g} on {pairs}, with too little before them to compare with."
    leads = [(s.error_share[row] - s.traffic[row], s, row) for s in breakdowns for row in range(len(s.values))]
    lead, shares, row = max(leads, key=lambda item: item[0], default=(0, None, 0))
    if shares and lead > 0.1:
        summary += (
            f" {shares.breakdown} = {shares.values[row]} holds {shares.error_share[row]:.0%} of the error, "
            f"with {shares.traffic[row]:.0%} of the traffic."
        )
    return summary


def _figures(settings: SourceSettings, sums: Sums) -> Row:
    return next(figures(settings.catalog, sums.values[None]))


def _cause_row(cause: Cause) -> Row:
    head = {"kind": cause.kind, "segment": cause.segment, "value": cause.value}
    return head | {"share": cause.share, "summary": cause.words}


def _share_rows(shares: Shares, *, has_baseline: bool) -> list[Row]:
    """Those that account for most first."""
    columns = {"traffic": shares.traffic, "mae": mae(shares.after), "error_share": shares.error_share}
    past = {"baseline_traffic": shares.traffic_before, "baseline_mae": mae(shares.before)}
    past |= {"got_worse": shares.worse, "traffic_moved": shares.moved}
    columns |= {name: column if has_baseline else np.full(len(column), np.nan) for name, column in past.items()}
    order = np.argsort(-np.abs(shares.worse + shares.moved), kind="stable")
    return [
        {"segment": shares.breakdown, "value": shares.values[row], "n": int(shares.after["n"][row])}
        | {name: float(column[row]) if np.isfinite(column[row]) else None for name, column in columns.items()}
        for row in order.tolist()
    ]
