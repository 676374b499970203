"""Times as positions on a scale where one fixed step leads back a season, whatever the calendar."""

from monitor.base.sql import Sql, constant
from monitor.base.times import DAY
from monitor.config import SourceSettings
from monitor.source.schema.time_column import MICRO, MONTH_SLOT, TimeColumn


def season_months(settings: SourceSettings) -> int:
    season = settings.season
    assert season
    return season.calendar_months if settings.bucket.months else season.months


def season_step(settings: SourceSettings) -> Sql:
    """One season on the scale of `season_position`."""
    assert settings.season
    if settings.actuals.aggregate:
        return constant(float(settings.grid.count(settings.season)))
    return constant(MICRO * (season_months(settings) * MONTH_SLOT or settings.season.seconds))


def season_reach(settings: SourceSettings) -> tuple[float, float]:
    """The least and the most seconds that lie between an actual and the one a season earlier."""
    if not settings.season:
        return 0, 0
    months, seconds = season_months(settings), settings.season.seconds
    slack = 6 * DAY if months else 2 * 3600 if settings.grid.follows_calendar else 0
    return seconds - slack, seconds + slack


def positions_are_instants(settings: SourceSettings) -> bool:
    return not settings.grid.follows_calendar and not season_months(settings)


def season_position(settings: SourceSettings, column: TimeColumn) -> Sql:
    assert settings.season
    if settings.actuals.aggregate:
        return column.bucket(settings.grid)
    in_days = settings.grid.follows_calendar and settings.season.seconds % DAY == 0
    return column.position(settings.grid, months=season_months(settings) > 0, calendar=in_days)
