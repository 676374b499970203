"""A user's data in two engines, which tests written for one database can act in."""

import re

from tests.world import Db, Project


class ParquetFiles(Db):
    """Tables that a DuckDB file keeps, and writes out again after every change."""

    def __init__(self, folder):
        super().__init__("duckdb", f"duckdb:///{folder}/lake.duckdb")
        self.folder, self._tables = folder, []

    def execute(self, *statements):
        self._tables += [found[1] for text in statements if (found := re.match(r"CREATE TABLE (\w+)", text))]
        super().execute(*statements, *(f"COPY {name} TO '{self.folder}/{name}.parquet'" for name in self._tables))


class TwoEngines:
    """The table `p` is in the first, and `a` in the second."""

    def __init__(self, first, second):
        self.dbs, self.kind, self.literal = {"p": first, "a": second}, second.kind, second.literal
        self.url = self

    def create(self, table, *arguments, **options):
        self.dbs[table].create(table, *arguments, **options)

    def insert(self, table, rows):
        self.dbs[table].insert(table, rows)

    def execute(self, *statements):
        for statement in statements:
            self.dbs[re.search(r"(?:UPDATE|FROM|INTO|TABLE|ON) ([pa])\b", statement)[1]].execute(statement)

    def placed(self, keys):
        db = self.dbs[keys["table"]]
        if isinstance(db, ParquetFiles):
            return keys | {"table": None, "file": f"{db.folder}/{keys['table']}.parquet"}
        return keys | {"url": db.url}


class TwoEngineProject(Project):
    """Takes the two engines as a source's `url`, and gives each table its own."""

    def configure(self, db=None, top=None, **source):
        sources = (top or {}).get("sources") or [{"name": "s", "url": db, **source}]
        for own in sources:
            engines = own.pop("url")
            own |= {side: engines.placed(own[side]) for side in ("predictions", "actuals")}
        return super().configure(top=(top or {}) | {"sources": sources})
