"""What tells one prediction from another. Rows that nothing tells apart would count as one, or not at all."""

from collections.abc import Collection, Sequence

from monitor.setup import words
from monitor.setup.guess import timing
from monitor.setup.guess.choices import Choices
from monitor.setup.guess.derived import split
from monitor.setup.guess.join import FEW_REPEATS
from monitor.setup.guess.sample import Sample
from monitor.setup.guess.values import is_measure
from monitor.source.files.usage import FOLDER, ROW
from monitor.source.schema.fields import Kind

_MAX_SERIES_AS_MODELS, _MAX_SEGMENT_VALUES = 100, 100


def find_models(p: Sample, choices: Choices) -> list[str]:
    if "model" in choices.given:
        return [choices.spelled("model", name, p.columns) for name in split(choices.given["model"])]
    named = [column for column in p.labels if words.names_model(column) or column == FOLDER]
    # `model_name` reads better than `model_id`.
    return sorted(named, key=lambda column: (not words.says(column, frozenset({"model"})), column in p.numbers))[:1]


def find_version(p: Sample, models: Collection[str]) -> str | None:
    known = [column for column in p.columns if column not in (*models, *p.times) and p.filled(column)]
    return next((column for column in known if words.names_version(column) and p.distinct(column) <= 1000), None)


def _dimensions(table: Sample, taken: Collection[str]) -> list[str]:
    """The columns that sort rows into groups, rather than measure or number them."""
    return [
        column
        for column in table.labels
        if column not in taken
        and (column not in words.ROW_INDEX or column not in table.numbers)
        and table.distinct(column) <= max(1, len(table.rows) * 0.6)
        and (table.kinds[column] is not Kind.NUMBER or not is_measure(column) or words.says_only(column, words.SERIES))
    ]


def _completing(table: Sample, known: Sequence[str], candidates: Sequence[str]) -> list[str] | None:
    """The fewest of the candidates that make `known` unique; None if all of them do not."""
    fewest = table.repeats(*known, *candidates)
    if fewest > FEW_REPEATS * len(table.rows):
        return None
    needed = list(candidates)
    for column in sorted(candidates, key=lambda c: (words.is_identifier(c), c not in table.numbers, table.distinct(c))):
        if table.repeats(*known, *(other for other in needed if other != column)) == fewest:
            needed.remove(column)
    return needed


def key_of_one_table(p: Sample, time: str, known: Sequence[str], taken: Collection[str], choices: Choices) -> list[str]:
    """`known` has the time and all else that already tells rows apart."""
    if "key" not in choices.given:
        candidates = [column for column in p.labels if column not in taken and p.filled(column) == 1]
        declared = [c for c in candidates if frozenset([c]) in p.relation.unique]
        named = [c for c in candidates if words.is_identifier(c) and p.distinct(c) > len(p.rows) * 0.6]
        named = [c for c in named if c not in words.ROW_INDEX or c not in p.numbers]
        # The id of the thing predicted also shows rows that were logged twice, which a row's own number hides.
        for column in [*sorted(named, key=lambda c: not words.stem(c)), *declared]:
            if not p.repeats(column, *known):
                return [column]
        series = _completing(p, known, _dimensions(p, taken))
        if series is not None and (timing.is_regular(p, time) or not p.repeats(*known, *series)):
            return [*series, time]
        if unique := [column for column in candidates if column not in p.numbers and not p.repeats(column)]:
            return unique[:1]
        stamp = timing.find_arrived(p, [time], time, is_filled_in_later=False)
        if not named and not stamp and not _has_revisions(p, [*known, *_dimensions(p, taken)], taken):
            return [ROW]
    question = f"Some rows of {p.name} may be revisions of others. Which columns identify the thing predicted?"
    candidates = [column for column in p.columns if column in (*p.labels, time) and column not in set(taken) - {time}]
    answer = choices.ask("key", f"{question} ({ROW}: each row counts.)", [*candidates, ROW], several=True)
    return [ROW] if answer == ROW else [choices.spelled("key", name, p.columns) for name in split(answer)]


def _has_revisions(p: Sample, known: Sequence[str], taken: Collection[str]) -> bool:
    """Rows about one thing keep its prediction or its actual. Rows about different things keep neither."""
    values = [column for column in taken if column in p.numbers and column not in known]
    return any(p.repeats(*known, value) > 0.8 * p.repeats(*known) for value in values)


def series_as_model(p: Sample, time: str, taken: Collection[str], issued: str | None) -> list[str]:
    """Without a model column, a few series that are forecast side by side are best watched one by one."""
    known = [time, *filter(None, [issued])]
    if timing.is_regular(p, time) and (series := _completing(p, known, _dimensions(p, taken))) and len(series) == 1:
        is_name = not words.says(series[0], words.HORIZON | words.PLAIN_TIME)
        return series if is_name and p.distinct(*series) <= _MAX_SERIES_AS_MODELS else []
    return []


def rival_predictions(p: Sample, known: Sequence[str], taken: Collection[str], choices: Choices) -> list[str]:
    """The columns that tell apart several predictions of one actual, and so belong to the model's name."""
    if "model" in choices.given or p.repeats(*known) <= FEW_REPEATS * len(p.rows):
        return []
    found = _completing(p, known, [column for column in _dimensions(p, taken) if _lasts(p, column)])
    return found if found and p.distinct(*found) <= _MAX_SERIES_AS_MODELS else []


def _lasts(table: Sample, column: str) -> bool:
    """Whether its values stay in use. Those of a `run_id` come and go, and pile up without end."""
    if not table.times or table.distinct(column) < 8:
        return True
    times = table.rows[timing.likely_times(table)[0]]
    by_value = times.groupby(table.keys([column])[0])
    return bool((by_value.max() - by_value.min()).median() >= (times.max() - times.min()) / 3)


def find_segments(table: Sample, taken: Collection[str]) -> list[str]:
    """Those with the fewest values first."""

    def serves(column: str) -> bool:
        count = table.distinct(column)
        is_state = words.says(column, frozenset({"status", "state", "note", "comment"})) and count < 5
        is_calendar = words.says(column, words.PLAIN_TIME | words.HORIZON | words.VERSION | {"year"})
        is_readable = table.kinds[column] is not Kind.BYTES
        is_few = 1 < count <= min(_MAX_SEGMENT_VALUES, len(table.rows) / 3)
        return is_few and is_readable and not is_state and not is_calendar

    found = [column for column in _dimensions(table, taken) if serves(column) and _lasts(table, column)]
    return sorted(found, key=table.distinct)
