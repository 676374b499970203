"""Swapping a source's sums for ones that were read anew under another name."""

from monitor.store import tables
from monitor.store.source_store import SourceStore

STAGING = "\N{UNIT SEPARATOR}rebuilding"  # after a source's name, while it is being read anew


def discard(stored: SourceStore) -> None:
    """Remove a source with all that is stored of it."""
    with stored.store.connect() as connection:
        for table in (tables.buckets, tables.histograms, tables.reports):
            connection.execute(table.delete().where(table.c.model_id.in_(stored.own_models)))
        for table in (tables.models, tables.labels, tables.bins, tables.gauges, tables.alerts):
            connection.execute(table.delete().where(table.c.source_id == stored.source_id))
        connection.execute(tables.sources.delete().where(tables.sources.c.id == stored.source_id))


def replace(old: SourceStore, new: SourceStore) -> None:
    """All or nothing. What was reported, the alert log and what the alerts have learnt carry over."""
    with new.write() as connection:
        new.register(connection, old.model_ids, {})
        if old.progress.grid == new.progress.grid:  # they remember times by the number of the bucket
            new.save_detector_states(connection, old.detector_states())
        for model, model_id in old.model_ids.items():
            reported = tables.reports.update().where(tables.reports.c.model_id == model_id)
            connection.execute(reported.values(model_id=new.model_ids[model]))
        logged = tables.alerts.update().where(tables.alerts.c.source_id == old.source_id)
        connection.execute(logged.values(source_id=new.source_id))
        discard(old)
        connection.execute(tables.sources.update().where(tables.sources.c.id == new.source_id).values(name=old.name))
