"""Which tables hold the predictions and the actuals, and in which columns."""

from collections.abc import Mapping, Sequence

import pandas as pd

from monitor.base.errors import UsageError
from monitor.setup import words
from monitor.setup.guess.choices import Choices, best
from monitor.setup.guess.sample import Sample
from monitor.setup.words import says, says_only, stem
from monitor.source.schema.fields import Kind

_NOT_MEASURES = words.NO_VALUE | words.MODEL | {"at", "date", "timestamp"}


def is_measure(column: str) -> bool:
    """Whether its name could be that of a prediction or an actual."""
    is_aside = says(column, _NOT_MEASURES) and not (says(column, words.MODEL) and says(column, words.PREDICTED))
    return not (is_aside or says_only(column, words.CALENDAR) or words.is_identifier(column))


def prediction_score(column: str) -> float:
    if not is_measure(column) or says(column, words.ACTUAL):
        return 0
    return 2 if says(column, words.PREDICTED) else 1 if says(column, words.PERHAPS_PREDICTED) else 0


def actual_score(column: str) -> float:
    if not is_measure(column) or says(column, words.PREDICTED):
        return 0
    return 2 if says(column, words.ACTUAL) else 1 if says(column, words.PERHAPS_ACTUAL) else 0


def likely_prediction_tables(tables: Mapping[str, Sequence[str]]) -> list[str]:
    def score(table: str) -> float:
        by_name = says(table, words.PREDICTED | words.PERHAPS_PREDICTED) and not says(table, words.ACTUAL)
        by_columns = max([*map(prediction_score, tables[table]), 2 * _has_forecasts(tables[table])])
        return (by_name or by_columns > 1) + 0.5 * bool(by_columns and not by_name)

    named = [table for table in tables if score(table) >= 1]
    return named or best(list(tables), score)


def _has_forecasts(columns: Sequence[str]) -> bool:
    is_named = any(words.names_method(column) or column in ("output_type_id", "quantile") for column in columns)
    return is_named or bool(words.quantile_levels(columns))


def likely_actual_tables(tables: Mapping[str, Sequence[str]], p: Sample, prediction: str) -> list[str]:
    def score(table: str) -> float:
        columns = tables[table]
        by_name = 2 * says(table, words.ACTUAL | {"label"})
        shares_subject = max(_likeness(column, prediction) * is_measure(column) for column in columns)
        shares_column = any(column.casefold() == own.casefold() != "id" for column in columns for own in p.columns)
        is_referred_to = any(stem(own) and stem(own) <= words.words(table) for own in p.columns)
        is_linked = shares_column or is_referred_to
        return max(by_name, *map(actual_score, columns)) + shares_subject + 0.5 * is_linked

    others = [table for table in tables if table != p.name]
    return others if len(others) == 1 else best(others, score)


def find_quantiles(p: Sample) -> dict[float, str]:
    levels = words.quantile_levels(p.numbers)
    means = [p.values(column).mean() for column in levels.values()]
    return levels if means == sorted(means) else {}


def find_prediction(p: Sample, quantiles: Mapping[float, str], choices: Choices) -> str:
    numbers = _numbers(p, "prediction", choices)
    points = [column for column in numbers if column not in quantiles.values()]
    likely = best(points, prediction_score) or [column for column in points if says_only(column, words.PLAIN_VALUE)]
    likely = likely or [column for level, column in quantiles.items() if level == 0.5]
    likely = likely or [column for column in points if is_measure(column) and not actual_score(column)]
    return choices.one("prediction", f"Which column of {p.name} holds the prediction?", likely, numbers)


def actuals_beside(p: Sample, taken: Sequence[str]) -> list[str]:
    """The columns that look like the actual in the prediction's own row."""
    return best([column for column in (*p.numbers, *_flags(p)) if column not in taken], actual_score)


def find_actual(a: Sample, prediction: str, taken: Sequence[str], choices: Choices) -> str | None:
    """`taken` are the predictions' columns, if they are in this table. None if it has no actuals."""
    flags = [column for column in _flags(a) if actual_score(column) or "actual" in choices.given or not a.numbers]
    numbers = [column for column in (*_numbers(a, "actual", choices), *flags) if column not in taken]
    measures = [column for column in numbers if is_measure(column) and not says(column, words.PREDICTED)]
    is_count = stem(prediction) <= words.QUANTITY | words.PLAIN_VALUE or words.names_method(prediction)

    def score(column: str) -> float:
        is_plain = says_only(column, words.PLAIN_VALUE) or (not taken and is_count and names_quantity(column))
        return actual_score(column) + 1.5 * _likeness(column, prediction) + 0.4 * is_plain

    # Beside the prediction, any other number could as well be one of the model's inputs.
    likely = best(measures, score) or [column for column in measures if not taken or _stays_near(a, column, prediction)]
    plausible = (c for c in measures if taken and (names_quantity(c) or _moves_with(a, c, prediction)))
    is_possible = len(measures) == 1 or any(plausible)
    if taken and not likely and not is_possible and "actual" not in choices.given:
        return None
    question = f"Which column of {a.name} holds the actual (with none yet: --actual '')?"
    return choices.one("actual", question, likely, numbers)


def names_quantity(column: str) -> bool:
    return says(column, words.QUANTITY) and not says(column, words.PRICE)


def has_size_of(table: Sample, column: str, other: str) -> bool:
    size, usual = table.values(column).abs().mean(), table.values(other).abs().mean()
    return bool(usual / 2 <= size <= usual * 2)


def _moves_with(table: Sample, column: str, prediction: str) -> bool:
    return has_size_of(table, column, prediction) and correlation(table.values(column), table.values(prediction)) > 0.3


def correlation(first: "pd.Series[float]", second: "pd.Series[float]") -> float:
    """NaN, and no warning, if one is constant."""
    return float(pd.concat([first, second], axis=1).corr().to_numpy()[0, 1])


def _likeness(column: str, prediction: str) -> float:
    """The share of the prediction's subject, such as `minutes`, that is in the column's name."""
    return len(stem(column) & stem(prediction)) / max(1, len(stem(prediction)))


def _stays_near(table: Sample, column: str, prediction: str) -> bool:
    actual, predicted = table.values(column), table.values(prediction)
    return bool((actual - predicted).abs().median() < actual.abs().median() / 3)


def _flags(table: Sample) -> list[str]:
    return [column for column, kind in table.kinds.items() if kind is Kind.FLAG or _spells_flags(table, column)]


def _spells_flags(table: Sample, column: str) -> bool:
    return table.kinds[column] is Kind.TEXT and set(table.rows[column].dropna().str.lower()) <= {"true", "false"}


def _numbers(table: Sample, option: str, choices: Choices) -> list[str]:
    """Refuses to pass over a column that is named for the job, but holds no numbers."""
    score = actual_score if option == "actual" else prediction_score
    if option in choices.given:
        meant = [table.find(choices.given[option]) or ""]
    else:
        meant = best([*table.numbers, *_flags(table), *table.unusable], score)
    if meant and meant[0] in table.unusable:
        holds = f"{meant[0]} of {table.name} holds {table.unusable[meant[0]]}, not numbers"
        raise UsageError(f"{holds}. Convert it with --{option} '{{sql: …}}'")
    if not table.numbers and not _flags(table):
        raise UsageError(f"{table.name} has no column of numbers. Its columns: {', '.join(table.relation.columns)}")
    return table.numbers
