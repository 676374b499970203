"""Cutting long reads into chunks that keep memory small and the database's fixed costs few."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, repeat

from monitor.metrics.sums import Chunk
from monitor.source.changes.tracker import BucketRange
from monitor.source.db.connection import TimedOut
from monitor.source.pairing.totals import MAX_ROWS
from monitor.source.reader import Source
from monitor.source.sums_query import PIECES, TooManyRows

CONNECTIONS = 2
_READS = 4  # of a long range, unless they would be too slow or too large
_GROWTH = 256  # from one read to the next, at most
_TELLING_BUCKETS = 48  # fewer say little of what a bucket costs
_BUNDLE_ROWS = 2000
_GROUP_SECONDS = 0.2  # for the short ranges that are read together


@dataclass
class ReadCost:
    """What reading costs in this source, learnt as it goes."""

    seconds_per_bucket: float = 0  # in long reads
    overhead: float | None = None  # the quickest read that found rows; high where no index helps

    def target(self, seconds: float, overheads: int) -> float:
        """Where each read scans the whole table, short reads would cost as much as long ones."""
        return max(seconds, overheads * (self.overhead or 0))

    def buckets_in(self, seconds: float) -> int | None:
        return max(1, int(seconds / self.seconds_per_bucket)) if self.seconds_per_bucket else None

    def note(self, chunk: Chunk, seconds: float) -> None:
        if chunk.cells:
            self.overhead = min(self.overhead or seconds, seconds)


def longest_span(span: int, chunk: Chunk, seconds: float, target: float, growth: int) -> int:
    """After a read of `span` buckets, how many the next may have if it is to take `target` seconds."""
    return max(1, int(span * min(growth, target / max(seconds, 1e-6), MAX_ROWS / 3 / max(chunk.rows, 1))))


def sweep(
    source: Source, wanted: BucketRange, cost: ReadCost, progress: Callable[[float], None] = lambda share: None
) -> Iterator[Chunk]:
    """Chunks that cover the range without a gap, newest first."""
    grid = source.settings.grid
    models = wanted.models if source.can_select(wanted.models) else None
    start, covered = max(wanted.start, grid.first), min(wanted.stop, grid.last)
    oldest, newest = source.edge(start, covered, newest=False), source.edge(start, covered, newest=True)
    if oldest is None or newest is None:
        yield Chunk(start, covered, models, {}, {})
        return
    reading: deque[tuple[int, int, Future[tuple[Chunk | None, float]]]] = deque()
    unread, whole = newest + 1, newest + 1 - oldest
    span = cost.buckets_in(cost.target(0.2, 4)) or 1
    busy_seconds, buckets_read = 0.0, 0
    with ThreadPoolExecutor(CONNECTIONS, "read") as pool:
        while reading or unread > oldest:
            # Once the span has found its size, one more waits in line, so that no connection idles while we store.
            # The first answer alone starts none, as the newest bucket may hardly have begun.
            most = 1 if len(reading) == buckets_read == 1 else CONNECTIONS + (buckets_read > _TELLING_BUCKETS)
            while len(reading) < most and unread > oldest:
                low = oldest if unread - span - oldest < span // 4 else unread - span
                reading.append((low, unread, pool.submit(try_read, source, low, unread, models)))
                unread = low
            low, high, future = reading.popleft()
            chunk, seconds = future.result()
            if chunk is None:  # a dense range after a sparse one: start over from here
                unread, span = high, max(1, (high - low) // 8)
                reading.clear()
                continue
            cost.note(chunk, seconds)
            # A read may scan all the actuals however few buckets it has, so there should be few reads.
            target = cost.target(max(0.5, seconds / (high - low) * whole / _READS), 8)
            span = longest_span(high - low, chunk, seconds, min(target, source.database.timeout / 4), _GROWTH)
            if not chunk.cells and unread > oldest:
                before = source.edge(oldest, unread, newest=True)
                if before is not None and before + 1 < unread - span:
                    unread, span, whole = before + 1, 1, before + 1 - oldest
            busy_seconds += seconds
            buckets_read += len({bucket for _, bucket in chunk.cells})
            # Before the last chunk is given, as the caller may stop there.
            if buckets_read > _TELLING_BUCKETS and models is None:
                cost.seconds_per_bucket = busy_seconds / buckets_read
            yield replace(chunk, start=start if low == oldest else low, stop=covered)
            covered = low
            progress((newest + 1 - low) / (newest + 1 - oldest))


def try_read(
    source: Source, start: int, stop: int, models: frozenset[str] | None, skipped: frozenset[str] = frozenset()
) -> tuple[Chunk | None, float]:
    """The chunk and the seconds it took. None if these are too many buckets for one read."""
    began = time.perf_counter()
    try:
        chunk = source.read(start, stop, models, skipped)
    except (TooManyRows, TimedOut):
        if stop - start == 1:
            raise
        chunk = None
    return chunk, time.perf_counter() - began


def gather(source: Source, ranges: Sequence[BucketRange], cost: ReadCost) -> Iterator[Chunk]:
    """Chunks that cover all the ranges: one by one, or in a single sweep once that proves cheaper."""
    left = deque(sorted(ranges, key=lambda wanted: -wanted.stop))
    fastest = None
    with ThreadPoolExecutor(CONNECTIONS, "read") as pool:
        for width in chain([CONNECTIONS, CONNECTIONS, 16], repeat(256)):
            if not left:
                return
            hull = BucketRange(min(wanted.start for wanted in left), left[0].stop)
            # The first reads also build their statement, and so tell little.
            sweep_seconds = (hull.stop - hull.start) * cost.seconds_per_bucket
            if width > CONNECTIONS and fastest and fastest * (len(left) - 4) > sweep_seconds:
                yield from sweep(source, hull, cost)
                return
            batch = [left.popleft() for _ in range(min(width, len(left)))]
            short = [wanted for wanted in batch if _is_short(wanted, cost)]
            size = max(1, min(int(_GROUP_SECONDS / (fastest or 1)), len(short) // CONNECTIONS, PIECES))
            groups = [short[at : at + size] for at in range(0, len(short), size)]
            run = pool.map if len(groups) > 1 else map  # a lone read needs no thread
            answers = chain.from_iterable(run(partial(_read_short, source), groups))
            for wanted in batch:
                chunk, seconds = next(answers) if wanted in short else (None, 0)
                if chunk is None:
                    yield from sweep(source, wanted, cost)
                else:
                    fastest = min(fastest or seconds, seconds)
                    yield chunk


def _read_short(source: Source, ranges: Sequence[BucketRange]) -> list[tuple[Chunk | None, float]]:
    began = time.perf_counter()
    with suppress(TimedOut):
        if chunks := source.read_together(ranges):
            return [(chunk, (time.perf_counter() - began) / len(chunks)) for chunk in chunks]
    return [try_read(source, *wanted) for wanted in ranges]


def bundle(chunks: Iterable[Chunk]) -> Iterator[list[Chunk]]:
    """Small chunks together, since storing one costs about as much as storing a hundred."""
    waiting: list[Chunk] = []
    rows = 0
    for chunk in chunks:
        waiting.append(chunk)
        rows += chunk.rows
        if rows > _BUNDLE_ROWS:
            yield waiting
            waiting, rows = [], 0
    if waiting:
        yield waiting


def _is_short(wanted: BucketRange, cost: ReadCost) -> bool:
    buckets = wanted.stop - wanted.start
    return buckets <= 4 or (buckets <= 2000 and 0 < buckets * cost.seconds_per_bucket < 1)
