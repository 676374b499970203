"""What `compare` and `explain` found, for a terminal."""

import shutil
import sys
import textwrap
from collections.abc import Sequence
from itertools import groupby

from monitor.cli.console import plain
from monitor.cli.output import Format, Row, cell_text, emit

_METRICS = (
    *("n", "unshared", "mae", "rmse", "bias", "max_error", "mape", "smape", "wape", "rmsle", "r2"),
    *("mase", "rmae", "owa"),
    *("pinball", "interval_coverage", "excluded"),
)
_SHOWN_VALUES, _BAR = 6, 40


def show_comparison(rows: Sequence[Row], form: Format) -> None:
    if form != Format.table:
        emit(rows, form)
        return
    first = rows[0]
    _say(first["verdict"])
    print(f"\nShared pairs from {first['start']} to {first['end']}")
    emit(rows, columns=("model", *_METRICS))
    differences = [row for row in rows if row["against"] is not None]
    print(f"\nDifference in {first['metric'].upper()}, with its {100 * differences[0]['confidence']:.4g}% interval")
    columns = {"model": "model", "minus": "against", "difference": "difference"}
    columns |= {"from": "difference_low", "to": "difference_high"}
    emit([{title: row[key] for title, key in columns.items()} for row in differences])
    _notes(first["notes"])


def show_explanation(found: Row, form: Format, by: Sequence[str]) -> None:
    if form != Format.table:
        emit([found], form)
        return
    _say(found["summary"])
    for words in dict.fromkeys(row["summary"] for row in (*found["causes"][1:], *found["inputs"])):
        if words not in found["summary"]:
            _say(f"Also, {words}.")
    print()
    spans = [{**found, "span": found["window"]}]
    spans += [{**found["baseline"], "span": "baseline"}] if found["baseline"] else []
    emit(spans, columns=("span", "start", "end", "n", "mae", "rmse", "bias", "max_error", "wape", "mase", "matched"))
    if found["mae"] and abs(found["bias"]) > 0.2 * found["mae"]:
        direction = "much" if found["bias"] > 0 else "little"
        print(f"On average it predicts {abs(found['bias']):.3g} too {direction}.")
    named = {*by, *(cause["segment"] for cause in found["causes"])}
    features = {name for row in found["worst_rows"][:1] for name in row["features"].keys() - row["segments"]}
    for segment, rows in groupby(found["breakdowns"], key=lambda row: row["segment"]):
        if segment in named or segment not in features:  # a table for every feature would bury the rest
            _breakdown(segment, list(rows), has_baseline=found["baseline"] is not None)
    if found["quantiles"]:
        _distribution(found)
    if worst := found["worst_rows"]:
        print("\nWorst rows")
        emit([_flat(row) for row in worst])
    _notes(found["notes"])


def _breakdown(segment: str, rows: Sequence[Row], *, has_baseline: bool) -> None:
    def line(row: Row) -> Row:
        head = {"value": row["value"], "n": row["n"]}
        if not has_baseline:
            return head | {"traffic": f"{row['traffic']:.1%}", "mae": row["mae"], "error": f"{row['error_share']:.1%}"}
        return head | {
            "traffic": f"{row['baseline_traffic']:.1%} -> {row['traffic']:.1%}",
            "mae": " -> ".join("-" if row[key] is None else f"{row[key]:.4g}" for key in ("baseline_mae", "mae")),
            "got worse": float(f"{row['got_worse']:.3g}") + 0,
            "traffic moved": float(f"{row['traffic_moved']:.3g}") + 0,
        }

    print(f"\nBy {plain(segment)}" + (" (the last two columns add up to the change in MAE)" if has_baseline else ""))
    emit([line(row) for row in rows[:_SHOWN_VALUES]])
    if len(rows) > _SHOWN_VALUES:
        print(f"and {len(rows) - _SHOWN_VALUES:,} more, which --format json lists")


def _distribution(found: Row) -> None:
    sizes = (f"{float(level):.0%} within {size:.4g}" for level, size in found["quantiles"].items())
    print("\nAbsolute error: " + ", ".join(sizes))
    if (top := found["worst_percent"])["share"] is not None:
        pairs = f"{top['pairs']:,} row{'s' * (top['pairs'] != 1)}"
        print(f"The worst 1% ({pairs}) hold {top['share']:.1%} of the error.")
    if not (bins := found["histogram"]):
        return
    tallest, titles = max(row["pairs"] for row in bins), [_bin_title(row) for row in bins]
    print("\nPrediction minus actual")
    for title, row in zip(titles, bins, strict=True):
        bar = "█" * -(-_BAR * row["pairs"] // tallest)
        print(f"{title:>{max(map(len, titles))}}  {row['pairs']:>{len(str(tallest))}}  {bar}".rstrip())


def _bin_title(row: Row) -> str:
    low, high = cell_text(row["from"]), cell_text(row["to"])
    return f"below {high}" if row["from"] is None else f"{low} or more" if row["to"] is None else f"{low} to {high}"


def _flat(row: Row) -> Row:
    """A user's column may be named like one of ours, and then gets a space after its name."""
    ours = {name: value for name, value in row.items() if name not in ("key", "segments", "features")}
    if row["time"] in row["key"].values():
        del ours["time"]
    # Keys as text, since a table rounds numbers.
    theirs = row["features"] | {name: str(value) for name, value in (row["key"] | row["segments"]).items()}
    return {name + " " * (name in ours): value for name, value in theirs.items()} | ours


def _say(text: str) -> None:
    width = min(shutil.get_terminal_size().columns, 120) if sys.stdout.isatty() else sys.maxsize
    print(textwrap.fill(plain(text), width, break_long_words=False, break_on_hyphens=False))


def _notes(notes: Sequence[str]) -> None:
    print(end="\n" if notes else "")
    for note in notes:
        _say(note)
