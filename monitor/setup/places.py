"""The tables in the places that `init` was pointed at, and which of them hold the predictions and the actuals."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from zoneinfo import ZoneInfo

from pydantic import ValidationError
from sqlalchemy import URL

from monitor.base.errors import NoDataError, UsageError
from monitor.config import Table
from monitor.setup import shapes, values, words
from monitor.setup.choices import Choices
from monitor.setup.derived import split
from monitor.setup.origin import Origin
from monitor.setup.sample import Sample
from monitor.setup.sampling import Sampler
from monitor.setup.shapes import Predicted
from monitor.source.db.connection import Database
from monitor.source.db.relations import Relation, find_relation, list_columns
from monitor.source.files.csv.roles import FOLDER, Usage
from monitor.source.files.file_sets import FileSet

_TIMEOUT = 60


@dataclass(frozen=True)
class Candidate:
    """A table, or the files of one pattern."""

    origin: Origin
    database: Database
    table: str | None
    columns: Sequence[str]
    relation: Relation | None = None  # a database's tables are only looked up once they are chosen
    partitions: frozenset[str] = frozenset()  # the columns that stand in its folders' names
    sheet: str | None = None


@dataclass(frozen=True)
class Chosen:
    p: Sample
    a: Sample | None  # `p` itself where the actual is in the prediction's row; None where there are no actuals yet
    predicted: Predicted
    level: str | None
    homes: Mapping[str, Candidate]  # by each sample's name


def choose_tables(origins: Sequence[Origin], choices: Choices) -> Chosen:
    with ExitStack() as opened:
        logging.disable(logging.WARNING)  # of odd cells in any column: the trial repeats those that matter
        opened.callback(logging.disable, logging.NOTSET)
        homes: dict[str, Candidate] = {}
        for origin in origins:
            database = opened.enter_context(closing(Database(origin.url or URL.create("duckdb"), _TIMEOUT)))
            if origin.file:
                found = _in_files(origin, origin.file, _file_name(origin.file, origins), database, choices)
            else:
                found = _in_database(origin, database)
            homes |= {f"{name} (second)" if name in homes else name: home for name, home in found.items()}
        return _choose(homes, origins, choices)


def _choose(homes: dict[str, Candidate], origins: Sequence[Origin], choices: Choices) -> Chosen:
    tables = {name: home.columns for name, home in homes.items()}
    likely = values.likely_prediction_tables(tables)
    if len(likely) != 1:
        first = [name for name in tables if homes[name].origin is origins[0]]
        likely = [name for name in likely if name in first] or (first if len(first) == 1 else likely)
    name = choices.one("predictions-table", "Which table holds the predictions?", likely, list(tables))
    sampler = _sampler(name, homes[name], choices)
    if (p := sampler.take()).rows.empty:
        raise NoDataError(f"{name} has no rows yet, so there is nothing to guess from")
    if level := choices.stated("quantile-level", p.columns) or shapes.find_level(p):
        p = sampler.take_medians(p, level)
    if level != shapes.HUB_LEVEL or any(map(words.names_model, p.columns)):  # a hub has a folder for each model
        p.drop(FOLDER)
    predicted = shapes.find_predicted(p, choices, is_only_table=len(homes) == 1)
    if origins[1:]:
        tables = {other: own for other, own in tables.items() if homes[other].origin is not homes[name].origin}
    other = _actuals_table(tables, p, predicted, choices)
    a = p if other == name else _sampler(other, homes[other], choices).take() if other else None
    if a and a is not p:
        a.drop(FOLDER)
        if a.rows.empty:
            choices.notes.append(f"{other} has no rows yet.")
            a = None
    return Chosen(p, a, predicted, level, homes)


def _actuals_table(tables: Mapping[str, Sequence[str]], p: Sample, predicted: Predicted, choices: Choices) -> str:
    if "" in (choices.given.get("actuals-table"), choices.given.get("actual")):
        return ""
    prediction = predicted.columns[0]
    likely = list(tables) if len(tables) == 1 else values.likely_actual_tables(tables, p, prediction)
    if p.name in tables and likely != [p.name]:
        beside = values.actuals_beside(p, predicted.all_columns)
        is_named_actuals = bool(likely) and words.says(likely[0], words.ACTUAL)
        if any(values.actual_score(column) for table in likely for column in tables[table]):
            beside = [column for column in beside if p.filled(column)]
        is_beside = any(values.actual_score(column) > is_named_actuals for column in beside)
        if is_beside or ("actual" in choices.given and p.find(choices.given["actual"]) not in (None, prediction)):
            likely = [p.name]
    return choices.one(
        "actuals-table", "Which table holds the actuals (with none yet: --actual '')?", likely, list(tables)
    )


def _sampler(name: str, home: Candidate, choices: Choices) -> Sampler:
    relation = home.relation or find_relation(home.database, Table.model_validate({"table": home.table}), "init")
    return Sampler(home.database, name, relation, home.partitions, choices)


def _in_database(origin: Origin, database: Database) -> dict[str, Candidate]:
    if not (tables := list_columns(database)):
        raise NoDataError("the database has no table that this user can read")
    return {name: Candidate(origin, database, name, columns) for name, columns in tables.items()}


def _in_files(origin: Origin, pattern: Path, name: str, database: Database, choices: Choices) -> dict[str, Candidate]:
    """The files as one table; or of a workbook, each sheet that is named."""
    given, found = choices.given, {}
    try:
        spelling = Table.model_validate({key: given.get(key) for key in ("decimal", "encoding")})
    except ValidationError:
        raise UsageError('--decimal must be "." or ",", and --encoding a name such as cp1252 or utf-16') from None
    zone = ZoneInfo(given.get("timezone", "UTC"))
    usage = Usage(zone=zone, date_format=given.get("date-format"), decimal=spelling.decimal, encoding=spelling.encoding)
    sheets = split(given.get("sheet", "")) if pattern.suffix.lower().startswith(".xls") else []
    for number, sheet in enumerate(sheets or [None]):
        files = FileSet(database, f"files{number}", pattern, replace(usage, sheet=sheet))
        relation = files.show(states := files.states())
        folders = frozenset(part.partition("=")[0] for path in states for part in path.parent.parts if "=" in part)
        home = Candidate(origin, database, None, relation.columns, relation, folders, sheet)
        found[sheet if sheet and sheets[1:] else name] = home
    return found


def _file_name(pattern: Path, origins: Sequence[Origin]) -> str:
    """The shortest end of its path that tells it apart and says something."""
    paths = [origin.file for origin in origins if origin.file]
    for depth in (1, 2):
        names = {path: str(Path(*path.parts[-depth:])) for path in paths}
        if len(set(names.values())) == len(paths) and not any(name.startswith("*") for name in names.values()):
            return names[pattern]
    return str(pattern)
