"""`check`: hold a configuration against its store and its sources, and change nothing."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path

from monitor.base.errors import MonitorError
from monitor.config import Settings, SourceSettings
from monitor.notify.delivery import Notifier
from monitor.setup.checks import pairs
from monitor.setup.checks.features import useless_features
from monitor.setup.checks.indexes import check_indexes
from monitor.setup.checks.repeated import repeated_keys
from monitor.setup.checks.result import CheckResult
from monitor.setup.checks.stored import departed_rows, usual_delay
from monitor.setup.recent import RecentRows, look_at_recent
from monitor.source.queries.crowding import refuse_crowded
from monitor.source.reader import Source
from monitor.store.database import Store, versions
from monitor.store.rename import left_behind
from monitor.store.source_store import SourceStore

_SECONDS = 3  # after which no longer stretch of a source's rows is read
Stored = tuple[list[str], list[CheckResult]]  # a source's models, and what else the store knows of it


def check(settings: Settings, sources: Sequence[SourceSettings], now: float) -> Iterator[CheckResult]:
    """A fault in one part does not hide the others."""
    stored: dict[str, Stored] = {}
    yield from _guarded("configuration", _configuration(settings))
    yield from _guarded("store", _store(settings, sources, stored))
    for source in sources:
        models, known = stored.get(source.name, ([], []))
        findings = chain(_guarded("source", _source(source, models, now)), known)
        yield from (replace(finding, source=source.name) for finding in findings)


def _guarded(name: str, findings: Iterator[CheckResult]) -> Iterator[CheckResult]:
    try:
        yield from findings
    except MonitorError as error:
        yield CheckResult(name, "error", str(error), exit_status=error.exit_status)


def _configuration(settings: Settings) -> Iterator[CheckResult]:
    destinations = Notifier(settings.notify).destinations
    yield CheckResult("configuration", "ok", f"{len(settings.sources)} source(s), {len(destinations)} notify URL(s)")


def _store(settings: Settings, sources: Sequence[SourceSettings], stored: dict[str, Stored]) -> Iterator[CheckResult]:
    with Store(settings.store) as store:
        version = store.version()
        if version is None and store.is_sqlite and not os.access(Path(store.title).parent, os.W_OK):
            raise store.fault("its folder is missing or cannot be written")
        if version != versions()[-1]:
            state = "is in an older format; `run` upgrades it" if version else "holds nothing yet; `run` creates it"
            yield CheckResult("store", "ok", f"{store.title} {state}")
            return
        for source in sources:
            own = SourceStore(store, source)
            stored[source.name] = list(own.model_ids), [*usual_delay(own), *departed_rows(own)]
        yield from (CheckResult("history", "warning", advice) for advice in left_behind(settings, store))
        yield CheckResult("store", "ok", f"{store.title} fits this configuration")


def _source(settings: SourceSettings, stored_models: list[str], now: float) -> Iterator[CheckResult]:
    with closing(Source(settings)) as source:
        mapping = source.open()
        titles = dict.fromkeys(relation.title for relation in (mapping.predictions, mapping.actuals) if relation)
        yield CheckResult("columns", "ok", f"all found in {' and '.join(titles)}")
        if caveat := source.database.dialect.caveat:
            yield CheckResult("writers", "warning", caveat)
        for copy in source.files.copies if source.files else ():
            yield from (CheckResult("copy", "warning", advice) for advice in copy.remote.advice)
        indexes = check_indexes(source)
        try:
            yield from _rows(source, stored_models, now)
        except MonitorError:
            yield indexes  # they may be the cure
            raise
        yield indexes
        if not source.files and not (mapping.prediction_stamp and (mapping.actual_stamp or not mapping.actuals)):
            summary = "not set on every table, so each cycle re-reads the shortest window and the audit finds the rest"
            yield CheckResult("arrived", "ok", summary)


def _rows(source: Source, stored_models: list[str], now: float) -> Iterator[CheckResult]:
    recent = look_at_recent(source, now, _SECONDS)
    if recent:
        yield from _pairs(recent)
        longest = source.settings.longest * source.settings.bucket.seconds
        refuse_crowded(source, max(recent.start, recent.stop - longest), recent.stop)
        models = pairs.models_in(recent)
        listed = ", ".join(models[:8]) + (", …" if models[8:] else "")
        yield CheckResult("models", "ok", f"{len(models):,}: {listed}", len(models))
        for problem in source.settings.unknown_models(sorted({*models, *stored_models})):
            yield CheckResult("rules", "warning", problem)
    else:
        yield CheckResult("pairs", "warning", "none, as no row has a time up to now", 0)
    unplaced = source.rows_without_time()
    summary = f"{unplaced:,} row(s) have no readable time, and fall in no bucket" if unplaced else "every row has one"
    yield CheckResult("time", "warning" if unplaced else "ok", summary, unplaced)


def _pairs(recent: RecentRows) -> Iterator[CheckResult]:
    if recent.scored:
        yield pairs.sample_pairs(recent)
    yield pairs.match_rate(recent)
    if recent.answered:
        yield pairs.delay(recent)
    yield from filter(None, [pairs.unusable_values(recent)])
    yield from repeated_keys(recent)
    if recent.source.mapping.features:
        yield useless_features(recent)
