"""The tables in the places that `init` was pointed at, and which of them hold the predictions and the actuals."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from sqlalchemy import URL

from monitor.base.errors import NoDataError, UsageError
from monitor.config import Table
from monitor.setup import words
from monitor.setup.guess import shapes, values
from monitor.setup.guess.choices import Choices
from monitor.setup.guess.derived import split
from monitor.setup.guess.origin import Origin
from monitor.setup.guess.sample import Sample
from monitor.setup.guess.sampling import Sampler
from monitor.setup.guess.shapes import PredictionColumns
from monitor.source.db.connection import Database
from monitor.source.db.relations import Relation, find_relation, list_columns
from monitor.source.files.file_sets import FileSet
from monitor.source.files.usage import FOLDER, Usage

_TIMEOUT = 60


@dataclass(frozen=True)
class Candidate:
    """A table, or the files of one pattern."""

    origin: Origin
    database: Database
    name: str | None  # of a database's table
    columns: Sequence[str]
    relation: Relation | None = None  # a database's tables are only looked up once they are chosen
    partitions: frozenset[str] = frozenset()  # the columns that stand in its folders' names
    sheet: str | None = None


@dataclass(frozen=True)
class ChosenTables:
    p: Sample
    a: Sample | None  # `p` itself where the actual is in the prediction's row; None where there are no actuals yet
    predicted: PredictionColumns
    level: str | None
    candidates: Mapping[str, Candidate]  # by each sample's name


def choose_tables(origins: Sequence[Origin], choices: Choices) -> ChosenTables:
    with ExitStack() as opened:
        logging.disable(logging.WARNING)  # of odd cells, in any column. The trial warns again for those that are used
        opened.callback(logging.disable, logging.NOTSET)
        candidates: dict[str, Candidate] = {}
        for origin in origins:
            database = opened.enter_context(closing(Database(origin.url or URL.create("duckdb"), _TIMEOUT)))
            if origin.file:
                found = _in_files(origin, origin.file, _file_name(origin.file, origins), database, choices)
            else:
                found = _in_database(origin, database)
            candidates |= {f"{name} (second)" if name in candidates else name: table for name, table in found.items()}
        return _choose(candidates, origins, choices)


def _choose(candidates: dict[str, Candidate], origins: Sequence[Origin], choices: Choices) -> ChosenTables:
    tables = {name: table.columns for name, table in candidates.items()}
    likely = values.likely_prediction_tables(tables)
    if len(likely) != 1:
        first = [name for name in tables if candidates[name].origin is origins[0]]
        likely = [name for name in likely if name in first] or (first if len(first) == 1 else likely)
    name = choices.one("predictions-table", "Which table holds the predictions?", likely, list(tables))
    sampler = _sampler(name, candidates[name], choices)
    if (p := sampler.take()).rows.empty:
        raise NoDataError(f"{name} has no rows yet, so there is nothing to guess from")
    if level := choices.stated("quantile-level", p.columns) or shapes.find_level(p):
        p = sampler.take_medians(p, level)
    if level != shapes.HUB_LEVEL or any(map(words.names_model, p.columns)):  # a hub has a folder for each model
        p.drop(FOLDER)
    predicted = shapes.find_predicted(p, choices, is_only_table=len(candidates) == 1)
    if origins[1:]:
        tables = {other: own.columns for other, own in candidates.items() if own.origin is not candidates[name].origin}
    other = _actuals_table(tables, p, predicted, choices)
    a = p if other == name else _sampler(other, candidates[other], choices).take() if other else None
    if a and a is not p:
        a.drop(FOLDER)
        if a.rows.empty:
            choices.notes.append(f"{other} has no rows yet.")
            a = None
    return ChosenTables(p, a, predicted, level, candidates)


def _actuals_table(tables: dict[str, Sequence[str]], p: Sample, predicted: PredictionColumns, choices: Choices) -> str:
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
    question = "Which table holds the actuals (with none yet: --actual '')?"
    return choices.one("actuals-table", question, likely, list(tables))


def _sampler(name: str, table: Candidate, choices: Choices) -> Sampler:
    relation = table.relation or find_relation(table.database, Table.model_validate({"table": table.name}), "init")
    return Sampler(table.database, name, relation, table.partitions, choices)


def _in_database(origin: Origin, database: Database) -> dict[str, Candidate]:
    if not (tables := list_columns(database)):
        raise NoDataError("the database has no table that this user can read")
    return {name: Candidate(origin, database, name, columns) for name, columns in tables.items()}


def _in_files(origin: Origin, pattern: Path, name: str, database: Database, choices: Choices) -> dict[str, Candidate]:
    """The files as one table; or of a workbook, each sheet that is named."""
    given, found = choices.given, {}
    spelling: dict[str, Any] = {key: given.get(key) for key in ("decimal", "encoding")}
    try:
        Table.model_validate(spelling)
    except ValidationError:
        raise UsageError('--decimal must be "." or ",", and --encoding a name such as cp1252 or utf-16') from None
    usage = Usage(zone=choices.zone, date_format=given.get("date-format"), **spelling)
    sheets = split(given.get("sheet", "")) if pattern.suffix.lower().startswith(".xls") else []
    for number, sheet in enumerate(sheets or [None]):
        files = FileSet(database, f"files{number}", pattern, replace(usage, sheet=sheet))
        relation = files.show(states := files.states())
        folders = frozenset(part.partition("=")[0] for path in states for part in path.parent.parts if "=" in part)
        table = Candidate(origin, database, None, relation.columns, relation, folders, sheet)
        found[sheet if sheet and sheets[1:] else name] = table
    return found


def _file_name(pattern: Path, origins: Sequence[Origin]) -> str:
    """The last part or two of its path, if that is no wildcard and differs from the other place's."""
    paths = [origin.file for origin in origins if origin.file]
    for depth in (1, 2):
        names = {path: str(Path(*path.parts[-depth:])) for path in paths}
        if len(set(names.values())) == len(paths) and not any(name.startswith("*") for name in names.values()):
            return names[pattern]
    return str(pattern)
