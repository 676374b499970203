"""How far back the actuals go that `scale_until` takes each series' scale from."""

from sqlalchemy import func, select

from monitor.source.pairing.actuals import held_buckets
from monitor.source.reader import Source


def oldest_training_bucket(source: Source, until: float) -> int | None:
    scope = source.scope(until, until + 1)
    ((oldest,),) = source.run(select(func.min(held_buckets(scope, "training").c.bucket)), scope, until, until + 1)
    return None if oldest is None else int(oldest)
