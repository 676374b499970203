"""`init`: look at the data, draft a source, try it, and write it down."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import URL

from monitor.base.errors import ConfigError, UsageError
from monitor.config import SourceSettings, validate
from monitor.setup import words
from monitor.setup.guess.choices import Choices
from monitor.setup.guess.document import entries, write_document
from monitor.setup.guess.draft import Draft, draft_source
from monitor.setup.guess.origin import FromEnvironment, Origin, find_origins, relative
from monitor.setup.guess.places import ChosenTables, choose_tables
from monitor.setup.guess.sample import Sample
from monitor.setup.recent import RecentRows, look_at_recent
from monitor.source.db.connection import TimedOut
from monitor.source.db.dialects import dialect_for
from monitor.source.files.csv.cells import Ambiguous
from monitor.source.files.usage import ROW
from monitor.source.reader import Source

_LISTS = ("models", "features")  # written as lists even with one item, as more may follow
_FILE_OPTIONS = ("date-format", "decimal", "encoding")


@dataclass(frozen=True)
class InitResult:
    guesses: list[tuple[str, str, str]]  # each key's path, value and meaning
    notes: list[str]
    recent: RecentRows | None
    exports: list[str]
    lacks_pairs: bool  # although it has actuals


def initialize(places: list[str], path: Path, choices: Choices, now: float) -> InitResult:
    if path.exists() or path.is_symlink():
        raise UsageError(f"{path}: exists already, and init overwrites nothing. Remove it, or name another with -c")
    if not path.absolute().parent.is_dir():
        raise UsageError(f"{path.parent}: no such folder")
    if choices.given.get("aggregate") not in (None, "", "sum"):
        raise UsageError("--aggregate: must be sum, or '' for none")
    origins = find_origins(places, path.parent)
    while True:
        try:
            return _attempt(origins, path, choices, now)
        except Ambiguous as doubt:
            if (option := doubt.key.replace("_", "-")) in choices.given:
                raise UsageError(f"--{option}: {doubt.path}: {doubt.doubt}") from None
            meanings = [f'"{choice}" ({meaning})' for choice, meaning in doubt.choices.items()]
            answer = choices.ask(option, f"{doubt.path}: {doubt.doubt}. Which is meant?", meanings)
            choices.given[option] = dict(zip(meanings, doubt.choices, strict=True)).get(answer, answer)


def _attempt(origins: Sequence[Origin], path: Path, choices: Choices, now: float) -> InitResult:
    choices.notes.clear()
    chosen = choose_tables(origins, choices)
    draft = draft_source(chosen, choices)
    source, store = _source(chosen, draft, path.parent, choices), _free_store(path)
    settings = validate({"store": store, "sources": [_with_passwords(source)]}, path).sources[0]
    document = write_document(source, draft, store)
    try:
        recent, is_counted = _try(settings, now), True
    except TimedOut:
        recent, is_counted = None, False
        choices.notes.append("Counting the pairs timed out. `check` names the indexes that are missing.")
    except Ambiguous:
        raise
    except ConfigError as error:  # such as a column that needs an expression
        _write(path, document)
        raise ConfigError(f"{error}\n{path} was written, and needs that edit before it runs") from None
    _write(path, document)
    if "actuals" not in source:
        choices.notes.append("No actuals were found, so only the predictions are watched. --actual names a column.")
    guesses = [entry for entry in entries(source, draft) if not entry[0].endswith("url")]
    lacks_pairs = is_counted and "actuals" in source and not (recent and recent.scored)
    exports = [origin.export for origin in origins if origin.export]
    return InitResult(guesses, choices.notes, recent, exports, lacks_pairs)


def _with_passwords(keys: dict[str, Any]) -> dict[str, Any]:
    return {
        key: own.value if isinstance(own, FromEnvironment) else _with_passwords(own) if isinstance(own, dict) else own
        for key, own in keys.items()
    }


def _try(settings: SourceSettings, now: float) -> RecentRows | None:
    with closing(Source(settings)) as trial:
        trial.open()
        return look_at_recent(trial, now, seconds=2)


def _write(path: Path, document: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(document)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None


def _source(chosen: ChosenTables, draft: Draft, directory: Path, choices: Choices) -> dict[str, Any]:
    p, a = chosen.p, chosen.a or chosen.p
    origin, second = chosen.candidates[p.name].origin, chosen.candidates[a.name].origin
    dialect = dialect_for(origin.url if origin.url and origin.url == second.url else URL.create("duckdb"))

    def spelled(column: Any, *samples: Sample) -> Any:
        """A derived column as its expression."""
        if isinstance(column, list):
            return [spelled(own, *samples) for own in column]
        found = (own.derived[column] for own in samples if isinstance(column, str) and column in own.derived)
        return next((derived.spelled(dialect) for derived in found), column)

    def section(sample: Sample, keys: dict[str, Any], *, names_table: bool) -> dict[str, Any]:
        place, keys = chosen.candidates[sample.name], {key: spelled(value, sample) for key, value in keys.items()}
        if names_table and place.name:
            own_url = None if place.origin.url == origin.url else place.origin.written_url
            keys = {"url": own_url, "table": place.name, **keys}
        elif names_table and place.origin.file:
            spelling = {key.replace("-", "_"): choices.given.get(key) for key in _FILE_OPTIONS}
            keys = {"file": relative(place.origin.file, directory), "sheet": place.sheet, **spelling, **keys}
        return {
            key: v[0] if isinstance(v, list) and len(v) == 1 and key not in _LISTS else v
            for key, v in keys.items()
            if v or v == 0
        }

    predictions = section(p, draft.predictions, names_table=True)
    if draft.predictions["key"] == [ROW]:
        predictions["key"] = _row_number(origin, p)
    source = {
        "name": _source_name(origin, p),
        "url": origin.written_url,
        "timezone": choices.zone.key,
        "predictions": predictions,
        "actuals": section(a, draft.actuals, names_table=a is not p),
        "segments": spelled(draft.segments, p, a),
        "bucket": draft.cadence.bucket,
        "week_starts": draft.cadence.week_starts,
        "windows": list(draft.cadence.windows),
        "forecast": chosen.predicted.benchmark and {"benchmark": chosen.predicted.benchmark},
    }
    return {key: value for key, value in source.items() if value}


def _row_number(origin: Origin, p: Sample) -> str | dict[str, str]:
    if not origin.url:
        return ROW
    dialect = dialect_for(origin.url)
    if dialect.row_number and (p.relation.indexes is not None or not dialect.has_indexes):  # a view has none
        return {"sql": dialect.row_number}
    raise UsageError(f"No columns of {p.name} identify a row. Name some with --key. Candidates: {', '.join(p.columns)}")


def _source_name(origin: Origin, p: Sample) -> str:
    """Without a model column, this also names the model."""
    title = p.name.split(".")[0] if origin.file else p.name.split(".")[-1]
    if origin.url and words.says_only(title, words.PREDICTED):
        title = Path(origin.url.database or title).stem
    return re.sub(r"[^\w-]+", "_", title).strip("_-")[-60:] or "predictions"


def _free_store(path: Path) -> str:
    """A store of its own: a file that is there already may be another configuration's, or the source itself."""
    stem = re.sub(r"[^\w.-]+", "_", path.stem)
    names = (f"{stem}{f'-{number}' if number > 1 else ''}.db" for number in range(1, 10_000))
    return "sqlite:///" + next(name for name in names if not (path.parent / name).exists())
