"""`quantile_level`: the rows of one prediction's quantiles become one pair."""

from collections.abc import Sequence

from sqlalchemy import CTE, FromClause, func, select

from monitor.base.sql import only
from monitor.metrics.quantile import pinball_loss
from monitor.source.schema.shapes import is_level, level_as_share


def gather_levels(rows: FromClause, identity: Sequence[str], levels: Sequence[float]) -> CTE:
    """The median is `p`, `levels` are `quantile0…`, and `quantile_loss` is the mean over all levels that it has."""
    level, value = rows.c.level, rows.c.p
    columns = {name: func.min(sql) for name, sql in rows.c.items() if name not in (*identity, "level")}
    names = {"p": 0.5} | {f"quantile{i}": own for i, own in enumerate(levels)}
    columns |= {name: func.min(only(is_level(level, own), value)) for name, own in names.items()}
    loss = func.avg(pinball_loss(rows.c.y - value, level_as_share(level)))
    same = [rows.c[name] for name in identity]
    listed = select(*same, *(sql.label(name) for name, sql in columns.items()))
    return (
        listed.add_columns(only(func.count(value) == func.count(), loss).label("quantile_loss")).group_by(*same).cte()
    )
