"""What is remembered of one model's actuals: the ages at which they came, and the times when they were behind."""

from typing import Any, NamedTuple, TypedDict

from monitor.base.times import DAY
from monitor.windows import Timing
from monitor.windows.delay import Delay
from monitor.windows.shortfall import LackingRun

_MOST_LAPSES = 12


class Lapse(NamedTuple):
    """A time in which the actuals were behind, such as the days before a weekly batch."""

    ended: float
    length: float
    was_overdue: bool


class ArrivalDay(NamedTuple):
    number: int  # since 1970
    was_overdue: bool
    rows: list[list[float]]  # a histogram


class ArrivalMemory(TypedDict, total=False):
    """As JSON, so the tuples come back as lists. {} at first."""

    days: list[Any]  # of `ArrivalDay`, oldest first
    lapses: list[Any]  # of `Lapse`
    lapse: Any  # the length of the one that is going on, and whether it has an alert
    since: float  # when the first actuals were seen to come
    known_at: float  # when a delay was first known
    normal_from: int  # the bucket from which a lasting change was accepted
    day: int  # on which the next three were computed
    delay: Delay
    share: float  # actuals per prediction, once all have come
    basis: float  # the number of actuals behind that share
    timing: Any  # a `Timing`
    is_seeded: bool  # whether the `arrived` times have been read
    pace: float  # the seconds between the last two cycles, when actuals last came


def timing_in(memory: ArrivalMemory) -> Timing | None:
    return Timing(*memory["timing"]) if "timing" in memory else None


def follow_lapse(memory: ArrivalMemory, run: LackingRun | None, now: float, *, is_firing: bool) -> None:
    """Note the run of lacking buckets that reaches the present, and remember the one before if it is over."""
    length, was_overdue = memory.pop("lapse", (0, False))
    if length and (not run or run.length < length / 2):
        add_lapse(memory, Lapse(now, length, was_overdue or is_firing))
        length, was_overdue = 0, False
    if run and run.length > 0:
        memory["lapse"] = [max(run.length, length), was_overdue or is_firing]


def add_lapse(memory: ArrivalMemory, new: Lapse) -> None:
    """What raised an alert teaches nothing, until it has come three times: then it is how these actuals come."""
    lapses = [*_recent(memory, new.ended), new]
    alike = [lapse for lapse in lapses if 0.8 <= lapse.length / max(new.length, 1) <= 1.25]
    if new.was_overdue and len(alike) >= 3:
        lapses = [lapse._replace(was_overdue=False) if lapse in alike else lapse for lapse in lapses]
        memory["days"] = [[number, False, rows] for number, _, rows in memory["days"]]
    longest = sorted(lapses, key=lambda lapse: (lapse.length, lapse.ended))[-_MOST_LAPSES:]
    memory["lapses"] = [list(lapse) for lapse in longest]


def usual_lapse(memory: ArrivalMemory, bucket: float, now: float) -> float:
    """The slowest point of the usual cycle: the longest lapse that has come twice, with room for its jitter."""
    lengths = sorted(lapse.length for lapse in _recent(memory, now) if not lapse.was_overdue)
    if len(lengths) < 2:
        return 0
    alike = [length for length in lengths if 0.8 * lengths[-2] <= length <= 1.1 * lengths[-2]] or lengths[-2:-1]
    return 2 * alike[-1] - alike[0] + bucket


def _recent(memory: ArrivalMemory, now: float) -> list[Lapse]:
    lapses = (Lapse(*lapse) for lapse in memory.get("lapses", []))
    return [lapse for lapse in lapses if now - lapse.ended < max(29 * DAY, 3.5 * lapse.length)]
