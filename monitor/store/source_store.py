"""One source's share of the store: its state, its models, and the transaction that every write runs in."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sqlalchemy import Connection, bindparam, select

from monitor.alerts.evaluation import DetectorState
from monitor.base.errors import ConfigError
from monitor.config import SourceSettings
from monitor.metrics.sums import Floats, Label
from monitor.store import tables
from monitor.store.database import Store
from monitor.store.signature import mapping_signature, signature_in_format_0001

_SAVE_STATE = (
    tables.sources.update()
    .where(tables.sources.c.id == bindparam("source"), tables.sources.c.revision == bindparam("known"))
    .values(revision=tables.sources.c.revision + 1, state=bindparam("next_state"))
)
_SAVE_MEMORY = tables.models.update().where(tables.models.c.id == bindparam("model")).values(memory=bindparam("next"))


@dataclass
class ReadProgress:
    """How far the source has been read. The updater keeps the current one."""

    grid: str = ""  # the signatures of the settings that the sums were made with
    mapping: str = ""
    cursors: dict[str, Any] = field(default_factory=dict)
    files: dict[str, Any] = field(default_factory=dict)  # a fingerprint of the files last read
    unread_before: int | None = None  # during a full read, which goes from new to old, the oldest bucket done
    remapped: bool = False  # whether that read replaces sums of another mapping
    held_rows: list[str] = field(default_factory=list)  # the tables that have ever been seen with rows
    audit_from: int | None = None
    audit_span: int = 1
    seconds_per_bucket: float = 0
    overhead: float | None = None
    kept_from: int | None = None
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
        self.labels: dict[int, Label] = {}
        self._names: dict[int, str] = {}
        self._layouts: dict[int, tuple[str, ...]] = {}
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
    def model_names(self) -> dict[int, str]:
        if len(self._names) != len(self.model_ids):
            self._names = {model_id: name for name, model_id in self.model_ids.items()}
        return self._names

    def reload(self) -> list[str]:
        """Catch up with another process's writes. Returns the models whose sums have changed."""
        sources, models, labels = tables.sources.c, tables.models.c, tables.labels.c
        with self.store.connect() as connection:
            row = connection.execute(select(tables.sources).where(sources.name == self.name)).first()
            if row is None or (row.id, row.revision) == (self.source_id, self.revision):
                return []
            known, self.source_id, self.revision, state = self.revision, row.id, row.revision, dict(row.state)
            self.health = SourceHealth(**{name: state.pop(name) for name in vars(self.health) if name in state})
            self.progress = ReadProgress(**state)
            listed = connection.execute(
                select(models.name, models.id, models.revision).where(models.source_id == row.id)
            )
            found = listed.all()
            self.model_ids = {model.name: model.id for model in found}
            values = connection.execute(select(tables.labels).where(labels.source_id == row.id))
            self.labels = {label.number: Label(label.breakdown, label.value) for label in values}
            self._load_layouts(connection)
        for names in [] if self.progress.sums else self._layouts.values():
            if self.progress.mapping == signature_in_format_0001(self.settings, names):
                self.progress.mapping, self.progress.sums = mapping_signature(self.settings), list(names)
        return [model.name for model in found if model.revision > known]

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

    def save(self, progress: ReadProgress | None = None) -> None:
        with self.write(progress):
            pass

    def register(self, connection: Connection, models: Iterable[str], labels: Mapping[int, Label]) -> None:
        if new_models := sorted(set(models) - self.model_ids.keys()):
            blank = {"source_id": self.source_id, "revision": 0, "memory": dict[str, Any]()}
            rows = [{**blank, "name": name} for name in new_models]
            insert = tables.models.insert().returning(tables.models.c.name, tables.models.c.id)
            self.model_ids |= {name: model_id for name, model_id in connection.execute(insert, rows)}  # noqa: C416
        if new_labels := {number: label for number, label in labels.items() if number not in self.labels}:
            rows = [{"source_id": self.source_id, "number": n, **label._asdict()} for n, label in new_labels.items()]
            connection.execute(tables.labels.insert(), rows)
            self.labels = self.labels | new_labels

    def detector_states(self, only: str | None = None) -> dict[str, DetectorState]:
        models = tables.models.c
        chosen = models.source_id == self.source_id if only is None else models.id == self.model_ids[only]
        with self.store.connect() as connection:
            rows = connection.execute(select(models.name, models.memory).where(chosen))
            return {row.name: row.memory for row in rows}

    def save_detector_states(self, connection: Connection, states: Mapping[str, DetectorState]) -> None:
        if states:
            rows = [{"model": self.model_ids[model], "next": state} for model, state in states.items()]
            connection.execute(_SAVE_MEMORY, rows)

    def layout_id(self, connection: Connection) -> int:
        if self._layout_id is None:
            insert = tables.layouts.insert().values(names=self.layout.names).returning(tables.layouts.c.id)
            self._layout_id = int(connection.execute(insert).scalar_one())
            self._layouts[self._layout_id] = self.layout.names
        return self._layout_id

    def unpack(self, layout_ids: Sequence[int], blobs: Sequence[bytes], *, headed: bool = False) -> Floats:
        """Packed rows as one matrix in today's layout, where a sum that they lack is 0."""
        if not blobs:
            return np.empty((0, headed + len(self.layout.names)))
        if len(set(layout_ids)) > 1:
            each = zip(layout_ids, blobs, strict=True)
            return np.concatenate([self.unpack([layout_id], [blob], headed=headed) for layout_id, blob in each])
        if layout_ids[0] not in self._layouts:
            with self.store.connect() as connection:
                self._load_layouts(connection)
        names = self._layouts[layout_ids[0]]
        stored = np.frombuffer(bytearray().join(blobs), "<f8").reshape(-1, headed + len(names))
        if names == self.layout.names:
            return stored
        columns = [headed + names.index(name) if name in names else -1 for name in self.layout.names]
        return np.column_stack((stored, np.zeros(len(stored))))[:, [0] * headed + columns]

    def _load_layouts(self, connection: Connection) -> None:
        self._layouts = {row.id: tuple(row.names) for row in connection.execute(select(tables.layouts))}
        self._layout_id = next((key for key, names in self._layouts.items() if names == self.layout.names), None)


def pack(sums: Floats) -> bytes:
    return sums.astype("<f8", copy=False).tobytes()
