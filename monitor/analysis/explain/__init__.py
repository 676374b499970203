"""Why a model's error changed: its window against a baseline.

What changed, where and since when comes from the stored sums. The source is asked about the window's own rows,
and about the features and the `--by` columns.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monitor.analysis.explain.answer import Answer, Explainer, describe, suspects_in
from monitor.analysis.explain.causes import MOST_OUTLIERS, Cause, find_outliers
from monitor.analysis.explain.change import Change, against_the_time_before, from_before, total
from monitor.analysis.explain.distribution import distribution, worst_row
from monitor.analysis.explain.features import ColumnTrials, carried_fields, try_columns
from monitor.analysis.explain.inputs import ChangedInput, changed_inputs
from monitor.analysis.explain.suspects import shares_of
from monitor.analysis.subject import Span, window_of
from monitor.base.errors import NoDataError, SourceError, UsageError, parsing
from monitor.base.times import DAY, Duration, iso, parse_instant
from monitor.config import SourceSettings
from monitor.history.breakdowns import BreakdownCache
from monitor.history.report import Row, figures
from monitor.metrics.shares import Shares, mae
from monitor.metrics.sums import Series, Sums
from monitor.source.queries.error_rows import ErrorRow, ErrorRows
from monitor.source.reader import Source
from monitor.store import bucket_sums
from monitor.store.source_store import SourceStore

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
    by: Sequence[str] = ()  # columns to try. The source's settings must have them as breakdowns


def explain(stored: SourceStore, source: Source | None, question: Question) -> Row:
    """Without a source, from the stored sums alone."""
    settings, model = stored.settings, question.model
    grid, window = settings.grid, window_of(stored, model, question.size, question.stop)
    series, change = _history(stored, question, window)
    now, notes = total(series, window), list[str]()
    rows, worst = _ask_source(source, settings, question, window, int(now["n"]), notes)
    blocks = BreakdownCache(stored, model)

    def judge(change: Change | None, tried: ColumnTrials) -> tuple[Answer, list[Shares]]:
        parts = [blocks.over(*span) for span in _spans(change, window)]
        breakdowns = [shares_of(name, series.layout, stored.labels, *parts) for name in settings.breakdowns]
        breakdowns += tried.shares
        if not change or not change.can_be_judged:
            return Answer(describe(model, now, breakdowns)), breakdowns
        outliers = [tried.place(row) for row in find_outliers(series, change, worst)]
        return Explainer(stored, model, series, change, breakdowns, outliers, tried).answer(), breakdowns

    answer, breakdowns = judge(change, ColumnTrials())
    if change and answer.began is not None and not question.baseline:
        # The cause's own pairs show the start more clearly than all pairs do, so the baseline may move.
        earlier = from_before(series, change, answer.began, _usual_baseline(settings, window))
        if earlier and earlier.is_clear:
            change, (answer, breakdowns) = earlier, judge(earlier, ColumnTrials())
        if change.recent != window:
            notes.append(f"The summary and the breakdowns are of the window's last part, {change.recent.words(grid)}.")
        elif change.baseline.stop < window.start:
            notes.append("The baseline ends before the change began, which was before the window.")
    tried = ColumnTrials()
    if worst and source:
        tried = _try_columns(source, settings, question, change, window, int(now["n"]), notes)
    if tried.shares:
        answer, breakdowns = judge(change, tried)
    inputs = []
    if change and change.can_be_judged:
        features = list(map(str, settings.predictions.features))
        inputs = changed_inputs(tried, features, change, suspects_in(breakdowns, answer.causes, change))
        answer = answer.with_inputs(inputs)
    return {
        **{"summary": answer.summary, "source": settings.name, "model": model, "window": question.window},
        **window.times(grid),
        "changed": bool(answer.causes) if change and change.can_be_judged else None,
        "began": None if answer.began is None else iso(grid.start(answer.began)),
        "causes": [_cause_row(cause) for cause in answer.causes],
        "inputs": [_input_row(changed) for changed in inputs],
        **_figures(settings, now),
        "baseline": change and change.baseline.times(grid) | _figures(settings, change.before),
        "breakdowns": [row for shares in breakdowns for row in _share_rows(shares, has_baseline=change is not None)],
        **rows,
        "notes": notes,
    }


def _spans(change: Change | None, window: Span) -> tuple[Span, Span]:
    return (change.baseline, change.recent) if change else (Span(window.start, window.start), window)


def _try_columns(
    source: Source,
    settings: SourceSettings,
    question: Question,
    change: Change | None,
    window: Span,
    pairs: int,
    notes: list[str],
) -> ColumnTrials:
    if not settings.predictions.features and set(question.by) <= settings.breakdowns.keys():
        return ColumnTrials()
    counts = (float(change.before["n"]), float(change.after["n"])) if change else (0, pairs)
    try:
        tried = try_columns(
            source, question.model, _spans(change, window), counts, question.by, list(settings.breakdowns)
        )
    except SourceError as error:
        notes.append(f"The features and the --by columns were not tried, as the source cannot be read: {error}")
        return ColumnTrials()
    held = min((float(shares.before["n"].sum()) for shares in tried.shares), default=counts[0])
    if held < 0.9 * counts[0]:
        notes.append(
            f"The source holds {held:,.0f} of the baseline's {counts[0]:,.0f} pairs. "
            "The features and the --by columns rest on those."
        )
    return tried if held or not change else ColumnTrials()


def _usual_baseline(settings: SourceSettings, window: Span) -> int:
    return max(settings.grid.covering(28 * DAY), _FEWEST_BASELINE_BUCKETS, window.length)


def _history(stored: SourceStore, question: Question, window: Span) -> tuple[Series, Change | None]:
    grid, text = stored.settings.grid, question.baseline
    if text is None:
        length = _usual_baseline(stored.settings, window)
        series = bucket_sums.series(
            stored, question.model, grid.first, window.stop, newest=window.length + _LOOK_BACK * length
        )
        return series, against_the_time_before(series, window, length)
    with parsing("--baseline"):
        if ".." in text:
            zone = stored.settings.timezone
            start, stop = (parse_instant(time, zone) for time in text.split("..", 1))
            baseline = Span(grid.bucket(start), grid.bucket(stop - 1e-3) + 1)
        else:
            length = grid.covering(Duration.parse(text).seconds)
            baseline = Span(max(window.start - length, grid.first), window.start)
    if baseline.length < 1 or baseline.stop > window.start:
        raise UsageError(f"--baseline must be a span that ends by the window's start, {iso(grid.start(window.start))}")
    series = bucket_sums.series(stored, question.model, baseline.start, window.stop)
    if (change := Change.between(series, baseline, window)) is None:
        raise NoDataError(f'no data: "{question.model}" has no pair in the baseline, {baseline.words(grid)}')
    first = int(series.buckets[0])
    return series, Change.between(series, Span(first, baseline.stop), window) or change


def _ask_source(
    source: Source | None, settings: SourceSettings, question: Question, window: Span, pairs: int, notes: list[str]
) -> tuple[Row, list[ErrorRow]]:
    """The stored sums still give most of the answer when the source is down, or has purged these rows."""
    nothing: Row = {"quantiles": None, "histogram": [], "worst_percent": None, "worst_rows": []}
    if source is None:
        return nothing, []
    try:
        carried = carried_fields(source, [name for name in question.by if name not in settings.breakdowns])
        for merged in (False, True):  # merging repeated rows takes a sort, so it is done only if there may be some
            errors = ErrorRows(source, question.model, window.instants(settings.grid), carried, merged=merged)
            tally = errors.tally()
            if source.mapping.pairs_are_unique or (tally and tally.pairs.sum() == pairs):
                break
        ranking = errors.ranking(tally, max(question.rows, MOST_OUTLIERS)) if tally else None
    except SourceError as error:
        notes.append(f"The distribution and the worst rows are missing, as the source cannot be read: {error}")
        return nothing, []
    if not (tally and ranking):
        notes.append("The distribution and the worst rows are missing: the source no longer holds the window's rows.")
        return nothing, []
    if abs((held := int(tally.pairs.sum())) - pairs) > 0.1 * pairs:
        notes.append(
            f"The distribution and the worst rows are of the {held:,} pairs that the source holds now; "
            f"the rest is of the {pairs:,} that were stored."
        )
    listed = [worst_row(row, settings) for row in ranking.worst[: question.rows]]
    return distribution(tally, ranking) | {"worst_rows": listed}, ranking.worst


def _figures(settings: SourceSettings, sums: Sums) -> Row:
    return next(figures(settings.catalog, sums.values[None]))


def _cause_row(cause: Cause) -> Row:
    head = {"kind": cause.kind, "segment": cause.segment, "value": cause.value}
    return head | {"share": cause.share, "summary": cause.words}


def _input_row(changed: ChangedInput) -> Row:
    segment, value = changed.where or (None, None)
    return {"column": changed.column, "segment": segment, "value": value, "summary": changed.words}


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
