"""How often `overdue` fires on healthy sources, and how soon on a broken join: `python -m tests.benchmarks.overdue`."""

import argparse

import numpy as np

from tests.arrivals import HEALTHY, HOUR, START, Watched, stream
from tests.synthetic import source_settings

SETTINGS = source_settings(drift=False, inputs=False, stale=False)
RATES = (5, 20, 100)  # predictions an hour; twenty times as many where 2% are labelled


def trial(kind, seed):
    """A healthy month, and then a join that breaks. Odd seeds start from `arrived` times, even ones only watch."""
    random, lag = np.random.default_rng(seed), 30 * ("30-day" in kind)
    start = 28 + lag + int(random.integers(7))
    breaks = start + 30 + random.random()
    rows = stream(kind, random, round(breaks + lag + 12), RATES[seed % 3] * (20 if "2%" in kind else 1))
    watched = Watched(SETTINGS, rows.broken(breaks), breaks + lag + 10, start if seed % 2 else None)
    fired = np.array(watched.hours_of("overdue"))
    found = fired[fired > breaks * 24].min(initial=np.inf)
    twentieth = (np.sort(rows.came[rows.since(breaks)])[19] - START) / HOUR
    return (fired <= breaks * 24).any(), found - breaks * 24, found - twentieth


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--months", type=int, default=12, help="for each kind of source")
    months = parser.parse_args().months
    print("| actuals | healthy months with an alert | a break is found after | after its 20th missing actual |")
    for kind in HEALTHY:
        false, delay, late = np.array([trial(kind, seed) for seed in range(months)]).T
        figures = f"{false.sum():.0f} of {months} | {np.median(delay):.1f} h | {np.median(late):.1f} h"
        print(f"| {kind} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
