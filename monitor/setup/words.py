"""What the names of tables and columns suggest. The vocabularies hold singulars, as `words` gives them."""

import re
from collections.abc import Iterable
from functools import lru_cache


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


PREDICTED = _set(
    "prediction predicted predict pred forecast forecasted fcst fc yhat hat estimate estimated est projected"
)
PERHAPS_PREDICTED = _set("expected eta score scored output inference")
ACTUAL = _set("actual observed observation obs truth true realized realised measured outcome")
PERHAPS_ACTUAL = _set("y target label real result final")
PLAIN_VALUE = _set("value val mean median point")
NO_VALUE = _set(
    "error err residual diff delta lower upper lo hi low high std stddev sd variance version horizon lead lag flag is "
    "mae mape rmse confidence latency quantile"
)
QUANTITY = _set("qty quantity unit sale sold demand")
SALE = _set("line order transaction receipt invoice")
PRICE = _set("price cost")
IDENTIFIER = _set("id uuid guid key code no number nbr sku ref")
ROW_INDEX = ("index", "__index_level_0__", "Unnamed: 0")  # as pandas saves a frame's own
SERIES = _set("store shop item product dept department region zone site location station meter node sery")
CALENDAR = _set("year month week day hour t step weekday")
HORIZON = _set("horizon lead step")

TARGET_TIME = _set("target valid for delivery period ds end")
PLAIN_TIME = _set("time date ts timestamp datetime dt day hour week month at on utc epoch ms event start")
START, END = _set("start started begin beginning from"), _set("end ended ending stop to until")
CLOCK = PLAIN_TIME | START | END | {"clock", "of", "local"}
LENGTH = _set("duration length elapsed wait delay took") | PREDICTED | ACTUAL
ISSUE_TIME = _set(
    "issued issue reference origin made run cutoff created predicted prediction forecast scored generated init vintage "
    "snapshot"
)
REVISION_TIME = _set("updated modified changed revised asof vintage synced")
WRITE_TIME = _set("inserted ingested ingestion loaded load written arrived received imported etl logged")
STAMP_TIME = REVISION_TIME | WRITE_TIME

MODEL = _set("model algorithm algo method predictor forecaster estimator")
VERSION = _set("version ver revision")
_FILLER = _set("name id key")
_METHOD = re.compile(
    "arima|prophet|naive|theta|croston|mstl|tbats|holt|smoothing|regress|lgbm|lightgbm|xgb|catboost|forest|lstm|nhits|"
    "nbeats|deepar|patchtst|timegpt|chronos|adida|imapa|zeromodel|elasticnet|(window|historic|moving)_?average",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def words(name: str) -> frozenset[str]:
    """`predictedMinutes` and `predicted_minute` give the same."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    found = re.findall(r"[^\W_]+", re.sub(r"(?<![a-z])as[ _]?of", "asof", spaced))
    return frozenset(re.sub(r"(?<=...)ies$", "y", re.sub(r"(?<=..[^sui])(?<!ie)s$", "", word)) for word in found)


def says(name: str, vocabulary: frozenset[str]) -> bool:
    return bool(words(name) & vocabulary)


def says_only(name: str, vocabulary: frozenset[str]) -> bool:
    return bool(words(name)) and words(name) <= vocabulary


def stem(name: str) -> frozenset[str]:
    """What a column is about: `store` for `store_id`, and `minute` for `predicted_minutes`."""
    return words(name) - IDENTIFIER - PREDICTED - ACTUAL - _FILLER


def is_identifier(name: str) -> bool:
    return (
        name in ROW_INDEX or says(name, IDENTIFIER - {"no", "number"}) or name.casefold().endswith(("_no", "_number"))
    )


def names_model(name: str) -> bool:
    return _is_named(name, MODEL, _FILLER | {"ml", "forecast", "type"})


def names_version(name: str) -> bool:
    return _is_named(name, VERSION, MODEL | _FILLER)


def _is_named(name: str, vocabulary: frozenset[str], filler: frozenset[str]) -> bool:
    """Of a JSON field, the last part or two will do."""
    ends = (name, *(".".join(name.split(".")[-parts:]) for parts in (1, 2)))
    return any(says(end, vocabulary) and says_only(end, vocabulary | filler) for end in ends)


def names_method(name: str) -> bool:
    """Such as `AutoETS` or `lightgbm`."""
    return bool(_METHOD.search(name)) or says(name, _set("ets ces tsb tft mlp rnn ridge lasso ensemble baseline"))


def quantile_levels(names: Iterable[str]) -> dict[float, str]:
    """`p10`, `q025`, `quantile_0.9` and `0.9` by their levels."""
    pattern = r"(?:.*[_ ])?(p|q|quantile|percentile|^(?=0\.))[_ ]?(0[._]\d+|\d{1,3})"
    found = {name: match for name in names if (match := re.fullmatch(pattern, name.casefold()))}
    # q010, q050 and q090 are percentages, but q025, q500 and q975 are thousandths.
    are_padded = all(re.fullmatch(r"0\d\d", match[2]) for match in found.values())
    levels = {}
    for name, match in found.items():
        digits = match[2].replace("_", ".")
        if len(digits) > 1 or match[1].startswith("p"):  # q1 is a quarter, or a quartile
            levels[float(digits) / (1 if "." in digits else 1000 if len(digits) > 2 and not are_padded else 100)] = name
    return dict(sorted(levels.items())) if len(levels) == len(found) > 1 and 0 not in levels else {}
