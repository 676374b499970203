"""Models whose actuals come in different ways, and the daemon's own logic run over them in memory."""

from dataclasses import dataclass, replace

import numpy as np

from monitor.analysis.backtest import WholeHistory, fired
from monitor.analysis.known_then import GrowingSeries, steps
from monitor.source.queries.arrivals import ArrivedSums
from monitor.windows.arrivals import Arrivals
from monitor.windows.seed import seeded
from tests.synthetic import series_of
from tests.world import T0

HOUR, DAY = 3600, 86_400
START = T0.timestamp()  # a Monday


@dataclass(frozen=True)
class Stream:
    """A row for each prediction, by time. `came` is infinite where its actual never comes."""

    time: np.ndarray
    error: np.ndarray
    came: np.ndarray

    def since(self, day):
        return self.time >= START + day * DAY

    def broken(self, day, random=None, share=0.0):
        """From then on, only this share of the predictions gets an actual."""
        lost = self.since(day) & (random.random(len(self.time)) >= share if share else True)
        return replace(self, came=np.where(lost, np.inf, self.came))

    def worse(self, day, factor):
        return replace(self, error=np.where(self.since(day), factor, 1) * self.error)


def stream(kind, random, days, hourly):
    """Traffic follows the time of day."""
    time = np.sort(random.uniform(0, days * DAY, round(days * 24 * hourly * 1.5)))
    time = time[random.uniform(0, 1.5, len(time)) < 1 - 0.5 * np.cos(2 * np.pi * time / DAY)]
    return Stream(START + time, random.normal(size=len(time)), START + HEALTHY[kind](time, random))


def _minutes(time, random):
    return time + random.gamma(4, 150, len(time))


def _sometimes(share, came, otherwise, random):
    return np.where(random.random(len(came)) < share, came, otherwise)


def _batches(time, random, period):
    """At three in the morning, give or take half an hour."""
    number = np.ceil((time - 2 * HOUR) / period).astype(int)
    return number * period + 3 * HOUR + random.normal(0, 900, number.max() + 1).clip(-1800, 1800)[number]


def _weekends_off(time, random):
    came = _minutes(time, random)
    week = came // (7 * DAY)
    return np.where(came % (7 * DAY) > 4 * DAY + 18 * HOUR, (week + 1) * 7 * DAY + 8 * HOUR, came)


HEALTHY = {
    "ten minutes": _minutes,
    "a fixed 30-day lag": lambda time, random: time + 30 * DAY,
    "a long tail": lambda time, random: time + DAY * np.minimum(random.lognormal(size=len(time)), 14),
    "3% take up to 90 days": lambda time, random: _sometimes(
        0.97, _minutes(time, random), time + random.uniform(0, 90 * DAY, len(time)), random
    ),
    "nightly batches": lambda time, random: _batches(time, random, DAY),
    "nightly, but 10% at once": lambda time, random: _sometimes(
        0.1, _minutes(time, random), _batches(time, random, DAY), random
    ),
    "weekly batches": lambda time, random: _batches(time, random, 7 * DAY),
    "weekends off": _weekends_off,
    "weekends never labelled": lambda time, random: np.where(
        time % (7 * DAY) > 5 * DAY, np.inf, _minutes(time, random)
    ),
    "2% labelled": lambda time, random: _sometimes(
        0.02, time + random.exponential(3 * HOUR, len(time)), np.inf, random
    ),
    "a bulk load": lambda time, random: np.maximum(_minutes(time, random), 25 * DAY),
}


def deliveries(random, days, hourly=20, express=0.0, slower_from=np.inf):
    """They take two days, in hours, and the actual is known on delivery: so the late ones were predicted too low."""
    time = np.sort(random.uniform(0, days * DAY, days * 24 * hourly))
    usual = np.where(random.random(len(time)) < express, 4, 48)
    took = usual * random.lognormal(0, 0.35, len(time)) * np.where(time >= slower_from * DAY, 1.5, 1)
    return Stream(START + time, usual - took, START + time + took * HOUR)


def sums_of(settings, rows, now=np.inf):
    """As they are known at that time."""
    made = rows.time < now
    actual = np.where(np.isfinite(rows.came) & (rows.came <= now), 0, np.nan)
    return series_of(settings, rows.time[made] // HOUR, actual[made], rows.error[made])


def by_arrival(settings, rows):
    """What `read_by_arrival` gives."""
    own = np.flatnonzero(np.isfinite(rows.came))
    group = np.ceil(rows.came[own] / HOUR) * 1e6 + rows.time[own] // HOUR
    order = group.argsort(kind="stable")
    found = series_of(settings, group[order], np.zeros(len(own)), rows.error[own][order])
    return ArrivedSums(found.buckets // 1_000_000 * float(HOUR), found.buckets % 1_000_000, found.values)


def stamps_of(rows, now):
    """What `read_arrivals` gives, but with a group for each row."""
    own = rows.came <= now
    time, error, came = rows.time[own], rows.error[own], rows.came[own]
    return Arrivals(came, (time // HOUR).astype(int), np.ones(len(time)), abs(error), error, came - time, time * 0)


class Watched:
    """Each hour's windows, and the alerts, until the day `until`. With `seeded_on`, the daemon first runs on that day,
    and finds `arrived` times; else it watches from the start.
    """

    def __init__(self, settings, rows, until, seeded_on=None):
        final = sums_of(settings, rows)
        growing = {(None, ""): GrowingSeries(settings.grid, final, by_arrival(settings, rows), 0, -np.inf)}
        first, memory = START, {}
        if seeded_on:
            first = START + seeded_on * DAY
            memory = seeded(settings, {}, sums_of(settings, rows, first), stamps_of(rows, first), first)
        self.windows, changes = {}, []
        moments = np.arange(first + HOUR, START + until * DAY + 1, HOUR).tolist()
        for now, found, run in steps(settings, "m", WholeHistory(final, {}), growing, first, moments, memory):
            self.windows[(now - START) / HOUR] = found
            changes += run.changes
        self.alerts = fired(changes)

    def hours_of(self, name):
        """When each such alert fired, in hours since the start."""
        return [(alert.fired_at - START) / HOUR for alert in self.alerts if alert.name == name]

    def behind(self, hour):
        """By how many hours the windows end before that one."""
        return START / HOUR + hour - self.windows[hour].end
