"""The columns of the predictions that `inputs` should watch."""

from collections.abc import Collection

from monitor.setup import words
from monitor.setup.guess import values
from monitor.setup.guess.sample import Sample
from monitor.source.schema.fields import Kind

_MAX_FEATURES, _MAX_CATEGORIES = 10, 100
_NO_INPUTS = words.NO_VALUE - {"is", "flag", "high", "low", "lag"} | words.PREDICTED | words.ACTUAL | {"status", "note"}


def find_features(p: Sample, taken: Collection[str], time: str | None, actual: str | None) -> list[str]:
    """`actual` is its column, if it stands in this table."""

    def serves(column: str) -> bool:
        if words.says(column, _NO_INPUTS) or words.says_only(column, words.CALENDAR) or p.distinct(column) < 2:
            return False
        if actual and p.filled(actual) < 1 and p.rows[column][p.rows[actual].isna()].isna().all():
            return False  # it comes with the actual
        if column not in p.numbers:
            is_few = p.distinct(column) <= min(_MAX_CATEGORIES, len(p.rows) / 3)
            return is_few and p.kinds[column] is not Kind.BYTES
        is_counter = time and abs(values.correlation(p.values(column), p.values(time))) > 0.99
        return not words.is_identifier(column) and not is_counter

    known = (column for column in p.columns if column not in (*taken, *p.times) and p.filled(column))
    return list(filter(serves, known))[:_MAX_FEATURES]
