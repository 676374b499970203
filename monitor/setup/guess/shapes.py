"""Recognising a column for each model, and a row for each quantile."""

import re
from dataclasses import dataclass

from monitor.base.errors import UsageError
from monitor.setup import words
from monitor.setup.guess import derived, values
from monitor.setup.guess.choices import Choices
from monitor.setup.guess.sample import Sample

_BOUND = re.compile(r"(?P<model>.+)-(?P<side>lo|hi|q)-(?P<percent>\d\d?(\.\d+)?)")
_LEVEL_WORDS = frozenset({"quantile", "percentile", "level", "q", "tau", "alpha", "prob"})
HUB_LEVEL = "output_type_id"


@dataclass(frozen=True)
class PredictionColumns:
    """Where a table's predictions stand."""

    columns: list[str]  # one, unless `are_models`
    quantiles: dict[float, str]
    are_models: bool = False

    @property
    def all_columns(self) -> list[str]:
        bounds = (bound.replace("{model}", model) for bound in self.quantiles.values() for model in self.columns)
        return [*self.columns, *bounds]

    @property
    def benchmark(self) -> str | None:
        naive = [column for column in self.columns if "naive" in column.casefold()] if self.columns[1:] else []
        return max(naive, key=lambda column: "seasonal" in column.casefold(), default=None)


def find_predicted(p: Sample, choices: Choices, *, is_only_table: bool) -> PredictionColumns:
    bounds = [found for column in p.numbers if (found := _BOUND.fullmatch(column))]
    for model in {bound["model"] for bound in bounds}:
        if model not in p.columns and f"{model}-median" in p.numbers:  # as neuralforecast names it
            p.rename(f"{model}-median", model)
    stated = derived.split(choices.given.get("prediction", ""))
    if stated[1:] or {*stated} & {bound["model"] for bound in bounds}:
        models = [choices.spelled("prediction", name, p.numbers) for name in stated]
    else:
        models = [] if stated else _model_columns(p, bounds, choices, is_only_table)
    if models:
        own = {_level(bound): f"{{model}}-{bound['side']}-{bound['percent']}" for bound in bounds if bound[1] in models}
        return PredictionColumns(models, dict(sorted(own.items())), are_models=True)
    quantiles = values.find_quantiles(p)
    return PredictionColumns([values.find_prediction(p, quantiles, choices)], quantiles)


def _level(bound: re.Match[str]) -> float:
    share = float(bound["percent"]) / 100
    return round({"lo": 0.5 - share / 2, "hi": 0.5 + share / 2, "q": share}[bound["side"]], 6)


def _model_columns(p: Sample, bounds: list[re.Match[str]], choices: Choices, is_only_table: bool) -> list[str]:
    """In Nixtla's layout any other column of numbers may be a model. Elsewhere its name must say so."""
    aside = {choices.given.get("actual"), *(bound[0] for bound in bounds)}
    numbers = [c for c in p.numbers if c not in aside and not values.actual_score(c) and not words.is_identifier(c)]
    sure = [c for c in numbers if words.names_method(c) or any(bound["model"] == c for bound in bounds)]
    is_long = any(map(words.names_model, p.labels)) or (not sure and any(map(values.prediction_score, numbers)))
    if is_long or not (bounds or sure[1:] or {"unique_id", "ds"} <= set(p.columns)):
        return []
    known = [*sure, *values.actuals_beside(p, sure)]
    others = [c for c in numbers if c not in sure and (values.is_measure(c) or words.says(c, words.MODEL))]
    if not sure and any(words.says_only(column, words.PLAIN_VALUE) for column in others):
        return []
    if sure and others and is_only_table and known == sure and "actual" not in choices.given:
        # A cross-validation has its actual first, under any name.
        is_first = "cutoff" in p.times and others[0] == numbers[0] and not words.says(others[0], words.MODEL)
        named = [c for c in others if values.names_quantity(c) or (is_first and c == others[0])]
        others = [c for c in others if c not in named or values.prediction_score(c)]
    if not known:
        return others
    unlike = [c for c in others if not values.prediction_score(c) and not values.has_size_of(p, c, known[0])]
    if unlike:
        choices.notes.append(f"Not taken for models: {', '.join(unlike)}. --prediction A,B names them all.")
    return [column for column in numbers if column in (*sure, *others) and column not in unlike]


def find_level(p: Sample) -> str | None:
    """The column that says which quantile a row holds."""
    for column in p.columns:
        is_named = column == HUB_LEVEL or words.says_only(column.rpartition(".")[2], _LEVEL_WORDS)
        if not is_named or column in p.times:
            continue
        levels = set(p.values(column).dropna())
        if 0.5 in levels and (column == HUB_LEVEL or all(0 <= level <= 1 for level in levels)):
            return column
        if words.says(column, frozenset({"quantile", "percentile", "output"})) and 1 < p.distinct(column) < 100:
            raise UsageError(
                f"{p.name} has a row for each quantile, in {column}, but none for the median, 0.5, which is the "
                "prediction. If the levels are spelled otherwise, convert them with --quantile-level '{sql: …}'"
            )
    return None
