"""Which time places a pair, which says when it was predicted, and which when its row was written."""

from collections.abc import Collection

import pandas as pd

from monitor.base.times import DAY, to_datetime
from monitor.config.values import WEEKDAYS
from monitor.setup import words
from monitor.setup.guess.choices import Choices, best
from monitor.setup.guess.sample import Sample
from monitor.setup.words import says, says_only


def is_regular(table: Sample, column: str) -> bool:
    """Whether the times are those of a schedule, rather than those at which things happened."""
    return bool((table.rows[column].dropna() % 300 == 0).mean() > 0.95)


def gaps(table: Sample, column: str) -> "pd.Series[float]":
    """The seconds between its distinct times."""
    return table.rows[column].drop_duplicates().sort_values().diff()


def likely_times(table: Sample) -> list[str]:
    """The best to place a pair: the time that is forecast, a plain time, the issue time, and last a stamp."""
    complete = [column for column in table.times if table.filled(column) > 0.95]

    def score(column: str) -> float:
        """Of a period's two ends, the start is its time."""
        ends = [other for other in table.times if _starts(column, other)]
        return 0 if any(_starts(other, column) for other in complete) else max(map(own_score, [column, *ends]))

    def own_score(column: str) -> float:
        if says(column, words.STAMP_TIME):
            return 1 if says(column, words.REVISION_TIME) else 1.5
        if says(column, words.ACTUAL):
            return 2
        if says(column, words.ISSUE_TIME) and not says(column, frozenset({"for", "target"})):
            # Beside `created_at`, a `forecast_date` that lies ahead of it is the day that is forecast.
            return 3 + _lies_ahead(table, column, complete) * 2
        if says(column, words.TARGET_TIME) and (is_regular(table, column) or says(column, frozenset({"target"}))):
            return 7
        if says_only(column, words.PLAIN_TIME):
            return 6
        return 2.5 + _lies_ahead(table, column, complete) * 2

    return best(complete or table.times, score)


def _starts(start: str, end: str) -> bool:
    is_one_period = words.words(start) - words.START == words.words(end) - words.END
    return is_one_period and says(start, words.START) and says(end, words.END)


def _lies_ahead(table: Sample, column: str, others: Collection[str]) -> bool:
    leads = [table.rows[column] - table.rows[other] for other in others if other != column]
    return is_regular(table, column) and any(lead.median() > 0 for lead in leads)


def find_time(table: Sample, choices: Choices) -> str:
    question = f"Which column of {table.name} holds the time that places a pair in a window?"
    return choices.one("time", question, likely_times(table), table.times)


def refuse_origin_as_time(p: Sample, time: str, choices: Choices) -> None:
    """With `forecast_date` and `horizon`, the day that is forecast may stand in no column."""
    horizons = [column for column in p.labels if says(column, words.HORIZON) and (p.values(column) != 0).any()]
    if horizons and says(time, words.ISSUE_TIME | {"asof"}) and not says(time, words.TARGET_TIME):
        question = (
            f"If {time} is when a forecast was made, make a view that adds {horizons[0]} to it. "
            "Or is it the time that is forecast?"
        )
        choices.spelled("time", choices.ask("time", question, [time]), [time])


def find_week_start(p: Sample, time: str, choices: Choices) -> str:
    """A Monday names the week that it begins. A Saturday or a Sunday may as well name the one that it ends."""
    day = (to_datetime(p.rows[time].max(), choices.zone).weekday() - 3) % 7
    likely = ["monday"] if WEEKDAYS[day] == "monday" else [WEEKDAYS[day], WEEKDAYS[(day + 1) % 7]]
    doubt = f"{time} holds {WEEKDAYS[day].title()}s, which may begin or end their weeks."
    return choices.one("week-starts", f"{doubt} On which day does one begin?", likely, WEEKDAYS)


def find_issued(p: Sample, time: str) -> str | None:
    """Only a forecast for a scheduled time has a horizon."""
    if not is_regular(p, time):
        return None

    def score(column: str) -> float:
        lead = (p.rows[time] - p.rows[column]).dropna()
        if p.filled(column) < 0.95 or lead.median() <= 0 or (lead < -DAY).mean() > 0.3:
            return 0
        return says(column, words.ISSUE_TIME | {"asof"}) * (1 if says(column, frozenset({"created"})) else 2)

    return next(iter(best([column for column in p.times if column != time], score)), None)


def find_arrived(table: Sample, event_times: Collection[str], value: str, *, is_filled_in_later: bool) -> str | None:
    """A column that moves whenever the row does. A wrong one would hide changes, so none is better than a guess."""
    is_updated = is_filled_in_later or table.filled(value) < 1

    def score(column: str) -> float:
        if column in event_times or table.filled(column) < 1:
            return 0
        if any(_follows_from(table, column, event) for event in event_times):
            return 0
        if says(column, words.REVISION_TIME):
            return 3
        return 0 if is_updated else 2 if says(column, words.WRITE_TIME) else says(column, frozenset({"created"}))

    return next(iter(best(table.times, score)), None)


def _follows_from(table: Sample, column: str, event: str) -> bool:
    """A stamp at a fixed distance from a scheduled time was computed from it, not taken from a clock."""
    return is_regular(table, event) and (table.rows[column] - table.rows[event]).nunique() == 1
