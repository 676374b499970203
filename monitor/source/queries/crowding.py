"""Whether a column has too many values to name models or breakdown values."""

from sqlalchemy import func, select

from monitor.base.errors import ConfigError
from monitor.base.sql import ONE, constant
from monitor.source.pairing.pairs import pairs
from monitor.source.reader import Source
from monitor.source.schema.names import MAX_VALUES, MODEL, limit_of


def refuse_crowded(source: Source, start: float, stop: float) -> None:
    """Judges the rows between these instants."""
    settings, scope = source.settings, source.scope(start, stop, looks_back=False)
    found = pairs(scope)
    columns = {name: [part] for name, part in zip(settings.breakdowns, found.numbered("part"), strict=True)}
    for name, distinct in ({MODEL: found.numbered("model")} | columns).items():
        if distinct:
            limit = limit_of(settings, name)
            values = select(*distinct).distinct().limit(constant(limit.most + 1)).subquery()
            if source.run(select(func.count()).select_from(values), scope, start, stop)[0][0] > limit.most:
                raise ConfigError(f"{settings.place}.{limit.excess}. Group them with {{sql: …}}, or leave it out")
    if version := settings.predictions.version:
        cell = [*found.numbered("model"), found.rows.c.bucket]
        crowded = (
            select(ONE).group_by(*cell).having(func.count(columns["version"][0].distinct()) > constant(MAX_VALUES))
        )
        if source.run(crowded.select_from(found.rows).limit(ONE), scope, start, stop):
            excess = f'"{version}" gives more than {MAX_VALUES:,} values in one bucket of one model'
            raise ConfigError(f"{settings.place}.predictions.version: {excess}. Is it the right column?")
