"""History is stored under a source's name: noticing that the name has changed, and taking the history along."""

import shlex
from dataclasses import replace

from sqlalchemy import select

from monitor.base.errors import UsageError, did_you_mean
from monitor.config import Settings, SourceSettings
from monitor.store import alert_log, tables
from monitor.store.database import Store
from monitor.store.losses import departed_spans
from monitor.store.replace import STAGING, discard
from monitor.store.signature import mapping_signature
from monitor.store.source_store import SourceStore


def left_behind(settings: Settings, store: Store) -> list[str]:
    """Advice for each source that seems to have been stored under a name which the configuration no longer has."""
    mappings = _stored_mappings(store) if store.version() else {}
    unused = mappings.keys() - {source.name for source in settings.sources}
    advice = []
    for source in settings.sources:
        alike = {name for name in unused if mappings[name] == mapping_signature(source)}
        advice += [
            f'the store has the history of a source "{old}", which is not configured. If that is now "{source.name}", '
            f"take it along with `model-monitor rename {shlex.quote(old)} {shlex.quote(source.name)}`"
            for old in sorted(alike or (unused if source.name not in mappings else ()))[:3]
        ]
    return advice


def rename(settings: Settings, store: Store, old_name: str, source: SourceSettings, *, force: bool) -> None:
    """All or nothing. What has been stored under the new name is dropped, and the next run reads its rows again."""
    unused = sorted(_stored_mappings(store).keys() - {other.name for other in settings.sources})
    if old_name not in unused:
        hint = did_you_mean(old_name, unused) if unused else "Change the name in the configuration first"
        raise UsageError(f'the store has no source "{old_name}" that the configuration lacks. {hint}')
    old, new = (SourceStore(store, source, name=name, any_grid=True) for name in (old_name, source.name))
    if not force and (pairs := sum(span.pairs for span in departed_spans(new) if span.counts)):
        raise UsageError(
            f'"{source.name}" has history of its own, with {pairs:,} pairs that the source no longer holds. '
            "Nothing was changed. To drop those, add --force"
        )
    sources, models = tables.sources, tables.models
    with store.connect() as connection:
        discard(new)
        renaming = sources.update().where(sources.c.id == old.source_id)
        connection.execute(renaming.values(name=source.name, revision=sources.c.revision + 1))
        if list(old.model_ids) == [old_name] and not source.predictions.model:  # such a model has its source's name
            connection.execute(models.update().where(models.c.id == old.model_ids[old_name]).values(name=source.name))
            logged = alert_log.read(old, only_open=False, model=old_name)
            dropped = [replace(alert, state="dropped") for alert in logged]
            alert_log.record(connection, old, [*dropped, *(replace(alert, model=source.name) for alert in logged)])


def _stored_mappings(store: Store) -> dict[str, str | None]:
    with store.connect() as connection:
        rows = connection.execute(select(tables.sources.c.name, tables.sources.c.state))
        return {name: state.get("mapping") for name, state in rows if not name.endswith(STAGING)}
