"""One source's share of the store: its state, its models, and the transaction that every write runs in."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np
from sqlalchemy import Connection, Executable, Select, bindparam, select

from monitor.alerts.evaluation import DetectorState
from monitor.base.errors import ConfigError
from monitor.config import SourceSettings
from monitor.metrics.sums import Floats, Label
from monitor.store import packing, tables
from monitor.store.cells import absent_sums
from monitor.store.database import Store
from monitor.store.signature import mapping_signature, signature_in_format_0001

_SAVE_STATE = (
    tables.sources.update()
    .where(tables.sources.c.id == bindparam("source"), tables.sources.c.revision == bindparam("known"))
    .values(revision=tables.sources.c.revision + 1, state=bindparam("next_state"))
)
_M = tables.models.c
_SAVE_MEMORY = tables.models.update().where(_M.id == bindparam("model")).values(memory=bindparam("next"))
_MARK_CHANGED = (
    tables.models.update().where(_M.id.in_(bindparam("models", expanding=True))).values(revision=bindparam("next"))
)


@dataclass
class ReadProgress:
    """How far the source has been read. The updater keeps the current one."""

    grid: str = ""  # this and `mapping`: the signatures of the settings that the sums were made with
    mapping: str = ""
    cursors: dict[str, Any] = field(default_factory=dict)
    files: dict[str, Any] = field(default_factory=dict)  # a fingerprint of the files last read
    unread_before: int | None = None  # during a full read, which goes from new to old, the oldest bucket done
    remapped: bool = False  # whether that read replaces sums of another mapping
    held_rows: list[str] = field(default_factory=list)  # the tables that have ever been seen with rows
    audit_from: int | None = None  # the next bucket to audit
    audit_span: int = 1  # how many to audit with one read
    seconds_per_bucket: float = 0  # this and `overhead`: the `ReadCost` as last learnt
    overhead: float | None = None
    kept_from: int | None = None  # older buckets are past `keep`
    seen: dict[str, Any] = field(default_factory=dict)  # per `arrived` column, a stamp above which no row has been read
    purged_to: int | None = None  # the newest bucket that retention has taken rows from
    training_from: int | None = None  # the oldest bucket that was seen to hold an actual from before `scale_until`
    final_after: float | None = None  # with which the departed sums were last counted
    sums: list[str] = field(default_factory=list)  # the names of the sums that all live rows have been read for
    uncounted: dict[str, Any] = field(default_factory=dict)  # what the histograms have yet to count


@dataclass(frozen=True)
class SourceHealth:
    """How the last cycles went."""

    last_success: float | None = None
    failures: int = 0  # in a row
    error: str = ""
    seconds: float = 0  # that the last successful one took


class SourceStore:
    """One source's part of the store. Holds its models and labels, and its progress and health as last saved."""

    def __init__(self, store: Store, settings: SourceSettings, *, name: str = "", any_grid: bool = False) -> None:
        self.name = name or settings.name
        self.store, self.settings, self.layout = store, settings, settings.catalog.layout
        self.source_id: int | None = None
        self.revision, self.progress, self.health = 0, ReadProgress(), SourceHealth()
        self.model_ids: dict[str, int] = {}
        self.model_names: dict[int, str] = {}
        self.labels: dict[int, Label] = {}
        self._layouts: dict[int, tuple[tuple[str, ...], bool]] = {}  # the sums' names, and whether parts are packed
        self._absent = absent_sums(settings.catalog)
        self._layout_id: int | None = None
        self.reload()
        if self.progress.grid in ("", settings.grid.signature) or any_grid:
            return
        if self.model_ids:
            raise ConfigError(
                f"{settings.place}: its history is stored with {self.progress.grid}, which cannot be converted to "
                f"{settings.grid.signature}. Change it back, or run `model-monitor rebuild {settings.name}`"
            )
        self.progress, self.health = ReadProgress(), SourceHealth()

    @property
    def is_read(self) -> bool:
        """Whether the source has been read in full with these settings."""
        return self.progress.mapping == mapping_signature(self.settings) and self.progress.unread_before is None

    @property
    def own_models(self) -> Select[Any]:
        """The ids of the source's models, for a subquery."""
        return select(_M.id).where(_M.source_id == self.source_id)

    def reload(self) -> list[str]:
        """Catch up with another process's writes. Returns the models whose sums have changed."""
        with self.store.connect():
            row = next(iter(self.rows(select(tables.sources).where(tables.sources.c.name == self.name))), None)
            if row is None or (row.id, row.revision) == (self.source_id, self.revision):
                return []
            known, self.source_id, self.revision, state = self.revision, row.id, row.revision, dict(row.state)
            self.health = SourceHealth(**{name: state.pop(name) for name in vars(self.health) if name in state})
            self.progress = ReadProgress(**state)
            models = self.rows(select(_M.name, _M.id, _M.revision).where(_M.source_id == row.id))
            self.model_ids = {model.name: model.id for model in models}
            self.model_names = {model.id: model.name for model in models}
            labels = self.rows(select(tables.labels).where(tables.labels.c.source_id == row.id))
            self.labels = {label.number: Label(label.breakdown, label.value) for label in labels}
            self._load_layouts()
        if not self.progress.sums:  # last written in format 0001, whose signature also covers the sums' names
            for names, _ in self._layouts.values():
                if self.progress.mapping == signature_in_format_0001(self.settings, names):
                    self.progress.mapping, self.progress.sums = mapping_signature(self.settings), list(names)
        return [model.name for model in models if model.revision > known]

    @contextmanager
    def write(self, progress: ReadProgress | None = None, health: SourceHealth | None = None) -> Iterator[Connection]:
        """A transaction that also saves what is given. It fails if another process has written since `reload`."""
        with self.store.connect() as connection:
            if self.source_id is None:
                insert = tables.sources.insert().values(name=self.name, revision=0, state={})
                self.source_id = connection.execute(insert.returning(tables.sources.c.id)).scalar_one()
            self.progress = replace(progress or self.progress, grid=self.settings.grid.signature)
            self.health = health or self.health
            state = vars(self.progress) | vars(self.health)
            values = {"source": self.source_id, "known": self.revision, "next_state": state}
            if connection.execute(_SAVE_STATE, values).rowcount != 1:
                raise self.store.fault("another process has written to it")
            self.revision += 1
            yield connection

    def rows(self, statement: Executable, **values: Any) -> Sequence[Any]:
        with self.store.connect() as connection:
            return connection.execute(statement, values).all()

    def save(self, progress: ReadProgress | None = None) -> None:
        with self.write(progress):
            pass

    def register(self, connection: Connection, models: Iterable[str], labels: Mapping[int, Label]) -> None:
        if new_models := sorted(set(models) - self.model_ids.keys()):
            rows = [
                {"source_id": self.source_id, "revision": 0, "memory": DetectorState(), "name": name}
                for name in new_models
            ]
            for name, model_id in connection.execute(tables.models.insert().returning(_M.name, _M.id), rows):
                self.model_ids[name], self.model_names[model_id] = model_id, name
        if new_labels := {number: label for number, label in labels.items() if number not in self.labels}:
            rows = [{"source_id": self.source_id, "number": n, **label._asdict()} for n, label in new_labels.items()]
            connection.execute(tables.labels.insert(), rows)
            self.labels = self.labels | new_labels

    def mark_changed(self, connection: Connection, models: Iterable[str]) -> None:
        """So that a standby loads these models again."""
        ids = [self.model_ids[model] for model in set(models)]
        for at in range(0, len(ids), 10_000):  # SQLite limits a statement's parameters
            connection.execute(_MARK_CHANGED, {"models": ids[at : at + 10_000], "next": self.revision})

    def detector_states(self, only: str | None = None) -> dict[str, DetectorState]:
        chosen = _M.source_id == self.source_id if only is None else _M.id == self.model_ids[only]
        return dict(self.rows(select(_M.name, _M.memory).where(chosen)))

    def save_detector_states(self, connection: Connection, states: Mapping[str, DetectorState]) -> None:
        if states:
            rows = [{"model": self.model_ids[model], "next": state} for model, state in states.items()]
            connection.execute(_SAVE_MEMORY, rows)

    def layout_id(self, connection: Connection) -> int:
        if self._layout_id is None:
            insert = tables.layouts.insert().values(names=self.layout.names, is_packed=True)
            self._layout_id = int(connection.execute(insert.returning(tables.layouts.c.id)).scalar_one())
            self._layouts[self._layout_id] = self.layout.names, True
        return self._layout_id

    def totals(self, layout_ids: Sequence[int], blobs: Sequence[bytes], *, raw: bool = False) -> Floats:
        """One row for each blob, in today's layout. With `raw`, every sum that a row never had is NaN."""
        matrices, at = [], 0
        for layout_id, run in groupby(layout_ids):
            names, count = self._layout(layout_id)[0], len(list(run))
            stored = np.frombuffer(bytearray().join(blobs[at : at + count]), "<f8").reshape(count, len(names))
            matrices.append(self._in_todays_layout(stored, names, raw))
            at += count
        return matrices[0] if len(matrices) == 1 else np.concatenate([np.empty((0, len(self._absent))), *matrices])

    def labelled(self, layout_id: int, blobs: Sequence[bytes], *, raw: bool = False) -> tuple[Floats, list[int]]:
        """The same for blobs of many rows, each headed by a label's number. Also gives the rows of each blob."""
        names, is_packed = self._layout(layout_id)
        width = 1 + len(names)
        if is_packed:
            stored, sizes = packing.unpack(blobs, width)
        else:
            stored = np.frombuffer(bytearray().join(blobs), "<f8").reshape(-1, width)
            sizes = [len(blob) // (8 * width) for blob in blobs]
        return self._in_todays_layout(stored, names, raw), sizes

    def _in_todays_layout(self, stored: Floats, names: tuple[str, ...], raw: bool) -> Floats:
        if names == self.layout.names:
            return stored
        head, shared = stored.shape[1] - len(names), [name for name in names if name in self.layout.index]
        sums = np.full((len(stored), len(self._absent)), np.nan if raw else self._absent)
        sums[:, [self.layout.index[name] for name in shared]] = stored[:, [head + names.index(name) for name in shared]]
        return np.column_stack((stored[:, :head], sums))

    def _layout(self, layout_id: int) -> tuple[tuple[str, ...], bool]:
        if layout_id not in self._layouts:  # another process has just added it
            self._load_layouts()
        return self._layouts[layout_id]

    def _load_layouts(self) -> None:
        self._layouts = {row.id: (tuple(row.names), bool(row.is_packed)) for row in self.rows(select(tables.layouts))}
        self._layout_id = next((key for key, kept in self._layouts.items() if kept == (self.layout.names, True)), None)
