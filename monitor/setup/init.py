"""`init`: look at the data, draft a source, try it, and write it down."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from sqlalchemy import URL

from monitor.base.errors import ConfigError, NoDataError, UsageError, did_you_mean
from monitor.base.times import DAY
from monitor.config import SourceSettings, Table, validate
from monitor.setup import values, words
from monitor.setup.choices import Choices
from monitor.setup.document import entries, write_document
from monitor.setup.draft import Draft, draft_source
from monitor.setup.origin import Origin, find_origin, relative
from monitor.setup.recent import Recent, look_at_recent
from monitor.setup.sample import Sample, take_sample
from monitor.source.db.connection import Database, TimedOut
from monitor.source.db.dialects import dialect_for
from monitor.source.db.relations import Relation, find_relation, list_columns
from monitor.source.files.csv.cells import Ambiguous
from monitor.source.files.csv.roles import ROW, Usage
from monitor.source.files.file_sets import FileSet
from monitor.source.reader import Source

_TIMEOUT = 60


@dataclass(frozen=True)
class Written:
    guesses: list[tuple[str, str, str]]  # each key's path, value and meaning
    notes: list[str]
    recent: Recent | None
    export: str


def initialize(places: list[str], path: Path, choices: Choices, now: float) -> Written:
    if path.exists() or path.is_symlink():
        raise _exists(path)
    if not path.absolute().parent.is_dir():
        raise UsageError(f"{path.parent}: no such folder")
    if (zone := choices.given.get("timezone", "UTC")) not in available_timezones():
        raise UsageError(f'--timezone: unknown time zone "{zone}". {did_you_mean(zone, available_timezones())}')
    origin = find_origin(places, path.parent)
    while True:
        try:
            return _attempt(origin, path, choices, now)
        except Ambiguous as doubt:
            if (option := doubt.key.replace("_", "-")) in choices.given:
                raise UsageError(f"--{option}: {doubt.path}: {doubt.doubt}") from None
            meanings = [f'"{choice}" ({meaning})' for choice, meaning in doubt.choices.items()]
            answer = choices.ask(option, f"{doubt.path}: {doubt.doubt}. Which is meant?", meanings)
            choices.given[option] = dict(zip(meanings, doubt.choices, strict=True)).get(answer, answer)


def _attempt(origin: Origin, path: Path, choices: Choices, now: float) -> Written:
    choices.notes.clear()
    with closing(Database(origin.url or URL.create("duckdb"), _TIMEOUT)) as database:
        p, a, prediction = _choose_tables(database, origin, choices)
    draft = draft_source(p, a, prediction, choices)
    source = _source(origin, path.parent, draft, (p, a), choices)
    store = _free_store(path)
    real_url = {"url": origin.url.render_as_string(hide_password=False)} if origin.url else {}
    settings = validate({"store": store, "sources": [source | real_url]}, path).sources[0]
    document = write_document(source, draft, origin, store)
    try:
        recent = _try(settings, choices, now)
    except Ambiguous:
        raise
    except ConfigError as error:  # such as a column that needs an expression
        _write(path, document)
        raise ConfigError(f"{error}\n{path} was written, and needs that edit before it runs") from None
    _write(path, document)
    guesses = [entry for entry in entries(source, draft) if entry[0] != "url"]
    return Written(guesses, choices.notes, recent, origin.export)


def _try(settings: SourceSettings, choices: Choices, now: float) -> Recent | None:
    with closing(Source(settings)) as trial:
        trial.open()
        try:
            recent = look_at_recent(trial, now, seconds=2)
        except TimedOut:
            choices.notes.append("Counting the pairs timed out. `check` names the indexes that are missing.")
            return None
    if recent and 0 <= recent.start < 7 * DAY and "time" not in choices.given:
        key = "predictions" if settings.predictions.time else "actuals"
        raise ConfigError(f"{settings.place}.{key}.time: seems to count days. Convert it with {{sql: …}}")
    return recent


def _write(path: Path, document: str) -> None:
    is_new = not path.exists()
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(document)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") if is_new else _exists(path) from None


def _choose_tables(database: Database, origin: Origin, choices: Choices) -> tuple[Sample, Sample | None, str]:
    tables, relation_of = _in_files(database, origin, choices) if origin.files else _in_database(database)
    zone = ZoneInfo(choices.given.get("timezone", "UTC"))

    def choose(option: str, question: str, likely: Sequence[str]) -> Sample:
        name = choices.one(option, question, likely, list(tables))
        sample = take_sample(database, name, relation_of(name), zone, choices.given.get("time"))
        if sample.rows.empty:
            raise NoDataError(f"{name} has no rows yet, so there is nothing to guess from")
        return sample

    likely = values.likely_prediction_tables(tables)
    if len(tables) == 1 or (origin.files and len(likely) != 1):
        likely = list(tables)[:1]
    p = choose("predictions-table", "Which table holds the predictions?", likely)
    quantiles = values.find_quantiles(p)
    prediction = values.find_prediction(p, quantiles, choices)
    beside = values.actuals_beside(p, [prediction, *quantiles.values()])
    likely = values.likely_actual_tables(tables, p, prediction)
    is_named_actuals = bool(likely) and words.says(likely[0], words.ACTUAL)
    if any(values.actual_score(column) for table in likely for column in tables[table]):
        beside = [column for column in beside if p.filled(column)]
    is_beside = any(values.actual_score(column) > is_named_actuals for column in beside)
    is_stated = "actual" in choices.given and p.relation.find(choices.given["actual"]) not in (None, prediction)
    if len(tables) == 1 or (not origin.files and (is_beside or is_stated)):
        likely = [p.name]
    if choices.one("actuals-table", "Which table holds the actuals?", likely, list(tables)) == p.name:
        return p, None, prediction
    return p, choose("actuals-table", "", likely), prediction


Tables = tuple[Mapping[str, Sequence[str]], Callable[[str], Relation]]


def _in_database(database: Database) -> Tables:
    if not (tables := list_columns(database)):
        raise NoDataError("the database has no table that this user can read")

    @cache
    def relation_of(name: str) -> Relation:
        return find_relation(database, Table.model_validate({"table": name, "value": "-"}), "init")

    return tables, relation_of


def _in_files(database: Database, origin: Origin, choices: Choices) -> Tables:
    if (decimal := choices.given.get("decimal")) not in (None, ".", ","):
        raise UsageError('--decimal: must be "." or ","')
    zone = ZoneInfo(choices.given.get("timezone", "UTC"))
    usage = Usage(zone=zone, date_format=choices.given.get("date-format"), decimal=decimal)
    relations = {}
    for position, (name, pattern) in enumerate(_file_names(origin).items()):
        files = FileSet(database, f"files{position}", pattern, usage)
        relations[name] = files.show(files.states())
    return {name: relation.columns for name, relation in relations.items()}, relations.__getitem__


def _file_names(origin: Origin) -> dict[str, Path]:
    """The shortest ends of the paths that tell them apart and say something."""
    for depth in (1, 2):
        names = {str(Path(*path.parts[-depth:])): path for path in origin.files}
        if len(names) == len(origin.files) and not any(name.startswith("*") for name in names):
            return names
    return {str(path): path for path in origin.files}


def _source(
    origin: Origin, directory: Path, draft: Draft, samples: tuple[Sample, Sample | None], choices: Choices
) -> dict[str, Any]:
    def section(sample: Sample | None, keys: dict[str, Any]) -> dict[str, Any]:
        if sample and origin.files:
            spelling = {key.replace("-", "_"): choices.given.get(key) for key in ("date-format", "decimal")}
            keys = {"file": relative(_file_names(origin)[sample.name], directory), **spelling, **keys}
        elif sample:
            keys = {"table": sample.name, **keys}
        return {key: v[0] if isinstance(v, list) and len(v) == 1 else v for key, v in keys.items() if v}

    p, a = samples
    predictions = section(p, draft.predictions)
    if draft.predictions["key"] == [ROW]:
        predictions["key"] = _row_number(origin, p)
    source = {
        "name": _source_name(origin, p),
        "url": origin.variable or origin.written_url,
        "timezone": choices.given.get("timezone", "UTC"),
        "predictions": predictions,
        "actuals": section(a, draft.actuals),
        "segments": draft.segments,
        "bucket": draft.cadence.bucket,
        "windows": list(draft.cadence.windows),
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
    title = p.name.split(".")[0] if origin.files else p.name.split(".")[-1]
    if origin.url and words.says_only(title, words.PREDICTED):
        title = Path(origin.url.database or title).stem
    return re.sub(r"[^\w-]+", "_", title).strip("_-")[-60:] or "predictions"


def _free_store(path: Path) -> str:
    """A store of its own: a file that is there already may be another configuration's, or the source itself."""
    stem = re.sub(r"[^\w.-]+", "_", path.stem)
    names = (f"{stem}{f'-{number}' if number > 1 else ''}.db" for number in range(1, 10_000))
    return "sqlite:///" + next(name for name in names if not (path.parent / name).exists())


def _exists(path: Path) -> UsageError:
    return UsageError(f"{path}: exists already, and init overwrites nothing. Remove it, or name another file with -c")
