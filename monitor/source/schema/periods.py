"""Whether each prediction stands for one bucket, as it must where a bucket's lines are added up for it."""

import time

import numpy as np
from sqlalchemy import select

from monitor.base.sql import constant
from monitor.base.times import DAY, iso, roughly
from monitor.config import SourceSettings
from monitor.source.db.connection import Database
from monitor.source.db.relations import Relation
from monitor.source.schema.fields import Field
from monitor.source.schema.time_column import TimeColumn
from monitor.source.schema.zones import years_of

_ROWS, _TIMES = constant(50_000), constant(500)


def period_mismatch(database: Database, predictions: Relation, field: Field, settings: SourceSettings) -> str | None:
    """What is wrong with the predictions' times, judged by most of a sample."""
    first = predictions.select("p", field.sql.label("moment")).limit(_ROWS).subquery()
    distinct = select(first.c.moment).distinct().limit(_TIMES).subquery()
    seconds = TimeColumn(database.dialect, field, distinct.c.moment, years_of(time.time(), time.time())).seconds()
    times = np.unique([float(instant) for (instant,) in database.rows(select(seconds)) if instant is not None])
    grid, gaps, size = settings.grid, np.diff(times), settings.bucket.seconds
    if len(gaps) > 1 and (np.median(gaps) < 0.8 * size or gaps.min() > 6 * size):
        return f"the predictions are {roughly(float(np.median(gaps)))} apart. Set it to the time that one stands for"
    if not len(times) or grid.size.months or size == DAY or settings.week_starts:
        return None  # any time of such a period can name it
    slack = 2 * 3600 if size > DAY else 0  # for a change of the clocks
    offsets = [instant + slack - grid.start(grid.bucket(instant + slack)) for instant in times.tolist()]
    if np.median(offsets) <= 2 * slack:
        return None
    start = iso(grid.start(grid.bucket(times[-1])))
    cure = "Set `week_starts`" if size % (7 * DAY) == 0 else "Move both tables' times to its start with {sql: …}"
    return f"the prediction for {iso(times[-1])} would get those from {start} on. {cure}"
