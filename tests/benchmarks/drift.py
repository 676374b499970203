"""What `drift` finds, how often it is wrong, and what it costs: python -m tests.benchmarks.drift [PART] [SEED]

The parts are synthetic, real, segments and cost. Rows are summed and replayed in memory.
"""

import sqlite3
import sys
import time
from contextlib import closing
from datetime import UTC, datetime
from itertools import pairwise
from unittest import mock

import numpy as np
import pandas as pd

from monitor.alerts.drift.check import check_drift
from tests.benchmarks.measure import duration, scratch_project, show
from tests.streams import history_of, load_script, replay
from tests.synthetic import source_settings
from tests.world import shared

HOUR, DAY, YEAR = 3600, 86400, 365.25 * 86400
TUNED_REGIONS = ("AZPS", "BANC", "BPAT", "CISO", "IID", "IPCO", "MISO")


def alerts_of(rows, start=0):
    """Of rows whose `time` is in seconds, judged from `start` on."""
    segment = {"segment": rows.segment.to_numpy(str)} if "segment" in rows else {}
    settings, actual = source_settings(segments=list(segment)), rows.actual.to_numpy(float)
    history = history_of(settings, rows.time.to_numpy() // HOUR, rows.prediction.to_numpy() - actual, actual, **segment)
    ends = history.series.buckets + 1
    return replay(settings, history, ends[max(ends.searchsorted(start / HOUR, side="right") - 1, 0) :])


def spells_of(rows, value=None, **span):
    alerts = (alert for alert in alerts_of(rows, **span) if value in (None, alert.value))
    return [(alert.fired_at, alert.resolved_at or np.inf) for alert in alerts]


def trial(rows, start, stop, value=None):
    """Replays only the days of a fault, as a daemon that started just before it."""
    near = rows[rows.time.between(start - 80 * DAY, stop)]
    return [(fired, min(resolved, stop)) for fired, resolved in spells_of(near, value, start=start)]


def synthetic(seed, healthy=100, per_cell=20):
    scenarios, truth, alerts = load_script("scenarios"), [], []
    for rows, known in scenarios.iter_streams(seed, per_cell, healthy):
        rows["time"] = (rows.time - pd.Timestamp(0, tz="UTC")) // pd.Timedelta(seconds=1)
        truth.append(known)
        alerts += [(known["model"], pd.Timestamp(at, unit="s", tz="UTC")) for at, _ in spells_of(rows)]
    score = scenarios.score(pd.DataFrame(truth), pd.DataFrame(alerts, columns=["model", "fired_at"]))
    table = pd.DataFrame({"false": score.false_alarm.xs("none", level="change")})
    table["delay"] = np.log(score.delay_h).groupby("family").mean()
    table.loc["all"] = table.mean()
    show("family", "false alarms", "delay")
    for family, row in table.iterrows():
        show(family, f"{row.false:.1%}", f"{np.exp(row.delay):.1f} h")


def real_series(bench):
    """Those on which the constants were chosen, and the others."""

    def tidy(rows):
        rows = rows.rename(columns={"forecast": "prediction", "station": "segment", "carrier": "segment"})
        rows = rows[rows.columns.intersection(["time", "prediction", "actual", "segment"])].dropna()
        return rows.assign(time=bench.seconds(rows.time)).sort_values("time", kind="stable", ignore_index=True)

    regions = {name: tidy(rows) for name, rows in pd.read_csv(shared("data/eia930/demand.csv.gz")).groupby("region")}
    texas = pd.read_csv(shared("data/ercot/ercot_2015_2022.csv.gz"))
    tuned = bench.load(shared("drift/real/series")) | {name: regions.pop(name) for name in TUNED_REGIONS}
    trees = {name: tidy(pd.read_parquet(shared(f"inputs/data/{name}.parquet"))) for name in ("air", "bike", "flights")}
    early, late = (tidy(texas[side]) for side in (texas.time < "2017-07", texas.time >= "2019-06-09"))
    return tuned | {"ercot": late}, regions | trees | {"ercot": early}


def real(seed):
    bench = load_script("real/bench")
    show("series", "rule", "alerts a model-year", "faults found", *bench.FAULTS, "delay of x2")
    for title, series in zip(("tuned on", "held out"), real_series(bench), strict=True):
        ours, theirs, starts = {name: spells_of(rows) for name, rows in series.items()}, {}, {}
        for key, rows, starts[key] in bench.faulty_copies(series, seed, 1):
            theirs[key] = bench.nannyml(rows, rolling=True)
            ours[key] = [spell for at in starts[key] for spell in trial(rows, at, at + bench.duration(key[1]))]
        theirs |= {name: bench.nannyml(rows, rolling=True) for name, rows in series.items()}
        for rule, spells in (("`drift`", ours), ("NannyML's", theirs)):
            rate = bench.quiet_table(series, spells)["alerts/year"]
            power = bench.power_table(bench.trials(starts, spells))
            found = (f"{power['% found'][fault]:.0f}%" for fault in ("all", *bench.FAULTS))
            show(title, rule, f"{rate['all']:.1f}", *found, f"{power['median h']['x2']:.0f} h")


def segments(seed, trials=20):
    """A value with about 4% of the rows doubles its error for a week."""
    bench, rng = load_script("real/bench"), np.random.default_rng(seed)
    tuned, held_out = real_series(bench)
    show("series", "values", "alerts a model-year", "of those, for a value", "found and named", "delay")
    for name, own in ((name, rows) for name, rows in (tuned | held_out).items() if "segment" in rows):
        drawn = np.where(rng.random(len(own)) < 0.04, 0, rng.integers(1, 100, len(own))).astype(str)
        for rows in (own, own.assign(segment=drawn)):
            shares = rows.segment.value_counts(normalize=True)
            value, (first, last) = shares.index[(shares - 0.04).abs().argmin()], rows.time.iloc[[0, -1]]
            quiet, delays = alerts_of(rows, start=first + bench.WARM_UP), []
            while len(delays) < trials:
                start = int(rng.integers(first + bench.HISTORY, last - 7 * DAY))
                if any(a.fired_at <= start + 7 * DAY and (a.resolved_at or np.inf) > start for a in quiet):
                    continue
                is_hit = (rows.segment == value) & (rows.time >= start)
                faulty = rows.assign(prediction=rows.prediction + is_hit * (rows.prediction - rows.actual))
                spells = trial(faulty, start, start + 7 * DAY, value)
                delays.append(min((at - start for at, _ in spells), default=np.nan))
            years = (last - first - bench.WARM_UP) / YEAR
            rates = (f"{count / years:.1f}" for count in (len(quiet), sum(bool(alert.value) for alert in quiet)))
            show(
                name,
                len(shares),
                *rates,
                f"{np.isfinite(delays).mean():.0%}",
                f"{pd.Series(delays).dropna().median() / HOUR:.0f} h",
            )


def cost(seed, models=10, days=70):
    """The daemon's CPU time in `drift` as a bucket turns, for models with two breakdowns of 20 values each."""
    rng, spent, hours = np.random.default_rng(seed), [], days * 24

    def rows(start, stop):
        at, model, value = (grid.ravel() for grid in np.mgrid[start:stop, :models, :20])
        columns = {"t": at * HOUR, "m": model, "a": value, "b": (value + at) % 20, "p": rng.normal(100, 1, at.size)}
        return pd.DataFrame(columns, index=start * models * 20 + np.arange(at.size)).assign(y=100.0)

    def timed_check(*arguments):
        began = time.thread_time()
        check_drift(*arguments)
        spent[-1] += time.thread_time() - began

    with (
        scratch_project() as project,
        closing(sqlite3.connect(project.directory / "source.db")) as db,
        mock.patch("monitor.alerts.evaluate.check_drift", timed_check),
    ):
        db.execute("create table p (id integer primary key, t int, m text, a text, b text, p real, y real)")
        db.execute("create index by_time on p (t)")
        mapping = {"table": "p", "key": "id", "time": "t", "value": "p", "model": "m", "arrived": "id"}
        project.configure(
            url="sqlite:///source.db", predictions=mapping, actuals={"value": "y"}, segments=["a", "b"], audit="0s"
        )
        first = 480_001
        for start, stop in pairwise([first - hours, *range(first, first + 49)]):
            rows(start, stop).to_sql("p", db, if_exists="append", index_label="id")
            spent.append(0.0)
            project.cycle(datetime.fromtimestamp(stop * HOUR + 60, UTC))
    show("CPU time for each 1,000 models", "")
    for title, seconds in (
        ("a turn", np.median(spent[1:])),
        ("the day's slowest turn", max(spent[25:])),
        ("a start", spent[0]),
    ):
        show(title, duration(seconds * 1000 / models))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (synthetic, real, segments, cost)}
    for part in [parts[sys.argv[1]]] if sys.argv[1:] else parts.values():
        part(int(sys.argv[2]) if sys.argv[2:] else 4242)
