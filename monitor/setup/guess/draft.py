"""From samples of the tables to a mapping, with the reason for each guess."""

from dataclasses import dataclass, field, replace
from typing import Any

from monitor.base.errors import UsageError
from monitor.base.times import Duration
from monitor.setup.guess import identity, timing, values
from monitor.setup.guess.cadence import Cadence, find_cadence
from monitor.setup.guess.choices import Choices
from monitor.setup.guess.features import find_features
from monitor.setup.guess.join import FEW_REPEATS, KeyFinder
from monitor.setup.guess.lines import key_of_lines
from monitor.setup.guess.places import ChosenTables
from monitor.setup.guess.sample import Sample
from monitor.source.files.usage import ROW
from monitor.source.schema.names import MAX_VALUES

_MAX_SEGMENTS = 4


@dataclass(frozen=True)
class Draft:
    """The keys of one source."""

    cadence: Cadence
    predictions: dict[str, Any]
    actuals: dict[str, Any]
    segments: list[str]
    is_series: bool
    reasons: dict[str, str] = field(default_factory=dict)  # where the usual comment would not do


def draft_source(chosen: ChosenTables, choices: Choices) -> Draft:
    reasons: dict[str, str] = {}
    p, predicted, prediction = chosen.p, chosen.predicted, chosen.predicted.columns[0]
    a = None if chosen.a is p else chosen.a
    taken = set(predicted.all_columns)  # the columns that have a job
    actual = values.find_actual(chosen.a, prediction, [] if a else list(taken), choices) if chosen.a else None
    timed = _timed_table(p, a, choices)
    time = timing.find_time(timed, choices)
    own_time = time if timed is p else None
    issued = timing.find_issued(p, time) if own_time else None
    models = [] if predicted.are_models else identity.find_models(p, choices)
    version = identity.find_version(p, models)
    taken |= {*models, *filter(None, [version, None if a else actual])}
    known = [*models, *filter(None, [version, own_time, issued])]  # those that tell rows apart

    actuals: dict[str, Any] = {"value": actual}
    if a and actual:
        key, actuals = _join(KeyFinder(p, a, prediction, actual, own_time, frozenset(taken), choices), time, issued)
        rivals = [] if predicted.are_models else identity.rival_predictions(p, [*key, *known], {*taken, *key}, choices)
        if rivals:
            models, reasons["predictions.model"] = [*models, *rivals], "tells apart the predictions of one actual"
    else:
        is_nameless = not models and not predicted.are_models and "model" not in choices.given
        if is_nameless and (models := identity.series_as_model(p, time, taken, issued)):
            reasons["predictions.model"] = "no column names a model, so each of these series is watched as one"
        key = identity.key_of_one_table(p, time, [*known, *models], taken, choices)
    taken |= set(models)
    # An issue time on a schedule names a run, which may have been written at any time.
    events = list(filter(None, [own_time, issued if issued and timing.is_regular(p, issued) else None]))
    arrived = timing.find_arrived(p, events, prediction, is_filled_in_later=bool(actual and not a))
    is_period = "aggregate" in actuals and time in key
    cadence = find_cadence(timed, time, models if timed is p else [], is_period=is_period)
    if cadence.bucket == "7d" and (is_period or "week-starts" in choices.given):
        cadence = replace(cadence, week_starts=timing.find_week_start(timed, time, choices))
    if key == [ROW]:
        reasons["predictions.key"] = "no columns identify a row, so each row counts as a pair of its own"
    else:
        apart = [*key, *models, *filter(None, [version, own_time])]
        if issued and _horizons(p, time, issued, cadence) > MAX_VALUES / 2:
            choices.notes.append(f"{issued} would give too many horizons for a breakdown, so it is not `issued`.")
            issued = None
        _settle_repeats(p, [*apart, *filter(None, [issued])], arrived, choices)

    segments = identity.find_segments(p, taken)
    if a and actual and "aggregate" not in actuals:
        segments += identity.find_segments(a, {actual, *actuals["key"], *p.relation.columns})
    predictions: dict[str, Any] = {"key": key, "time": own_time}
    predictions |= {"models": predicted.columns} if predicted.are_models else {"value": prediction, "model": models}
    predictions |= {"version": version, "issued": issued, "arrived": arrived}
    predictions |= {"quantiles": predicted.quantiles, "quantile_level": chosen.level}
    predictions["features"] = find_features(p, {*taken, *key}, own_time, None if a else actual)
    return Draft(cadence, predictions, actuals, segments[:_MAX_SEGMENTS], time in key, reasons)


def _join(finder: KeyFinder, time: str, issued: str | None) -> tuple[list[str], dict[str, Any]]:
    """The predictions' key, and the settings of the actuals' table."""
    lines = key_of_lines(finder)
    links = lines or finder.key()
    key, actual_key, arrived = [own for own, _ in links], [other for _, other in links], finder.arrived(links)
    actuals = {"key": actual_key, "time": None if finder.time else time, "value": finder.actual, "arrived": arrived}
    if finder.time in key and not issued:
        timing.refuse_origin_as_time(finder.p, time, finder.choices)
    if lines:
        return key, actuals | {"aggregate": "sum", "missing": 0 if time in key else None}
    _note_repeats(finder.a, actual_key, arrived, finder.choices)
    return key, actuals


def _timed_table(p: Sample, a: Sample | None, choices: Choices) -> Sample:
    stated = choices.given.get("time")
    for table in filter(None, [p, a]):
        if table.times and (not stated or not a or table is a or table.find(stated)):
            return table
    raise UsageError(
        f"{p.name} has no column that looks like a time, and a pair needs one to fall in a window. "
        "If one holds epoch numbers, name it with --time. Give a spelling such as Jan-24 with --date-format %b-%y. "
        "Convert years or periods with --time '{sql: …}'. "
        f"Its columns: {', '.join(p.relation.columns)}"
    )


def _horizons(p: Sample, time: str, issued: str, cadence: Cadence) -> int:
    return int(((p.rows[time] - p.rows[issued]) // Duration.parse(cadence.bucket).seconds).nunique())


def _settle_repeats(p: Sample, apart: list[str], arrived: str | None, choices: Choices) -> None:
    """Go on only if the predictions that repeat are few, ordered, or what the user asked for."""
    unordered = p.repeats(*apart, *filter(None, [arrived]))
    if unordered > FEW_REPEATS * len(p.rows) and not choices.given.keys() & {"key", "model"}:
        others = [column for column in p.labels if column not in apart]
        raise UsageError(
            f"{unordered / len(p.rows):.0%} of the rows of {p.name} repeat a {', '.join(dict.fromkeys(apart))} with "
            f"other values. Name what tells them apart with --model or --key. Candidates: {', '.join(others) or 'none'}"
        )
    _note_repeats(p, apart, arrived, choices)


def _note_repeats(table: Sample, key: list[str], arrived: str | None, choices: Choices) -> None:
    if copies := int(table.copies.sum()):
        choices.notes.append(f"{copies:,} rows seen in {table.name} are exact copies of others, and count once.")
    if count := table.repeats(*key):
        unordered = "where their values differ, they are left out and counted"
        fate = f"the last by {arrived} counts" if arrived else unordered
        columns = ", ".join(dict.fromkeys(key))
        choices.notes.append(f"{count:,} of {len(table.rows):,} rows seen in {table.name} repeat a {columns}: {fate}.")
