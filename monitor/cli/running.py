"""Commands that write the store."""

import logging
import tempfile
import time
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.base.errors import StoreError, UsageError, parsing
from monitor.base.times import parse_instant
from monitor.cli.console import logged_progress, progress
from monitor.cli.options import DEFAULT_CONFIG, Config, Models, load_settings

if TYPE_CHECKING:
    from monitor.config import Settings, SourceSettings

log = logging.getLogger(__name__)
Listen = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve here, whatever `listen` says.")]
Force = Annotated[bool, typer.Option("--force", help="Go on even if that loses history.")]


def run(
    config: Config = DEFAULT_CONFIG,
    once: Annotated[bool, typer.Option("--once", help="Catch up, audit, evaluate the alerts and exit.")] = False,
    listen: Listen = None,
) -> None:
    """Watch the sources, serve gauges and raise alerts."""
    if once:
        from monitor.service.once import run_once

        with progress() as show:
            raise typer.Exit(run_once(_load_to_run(config), show))
    from monitor.service.daemon import Daemon

    Daemon(lambda: _load_to_run(config), logged_progress()).run(_address(listen))


def demo(
    listen: Listen = None,
    directory: Annotated[
        Path | None, typer.Option(help="Keep the demo's files here, not in a temporary folder.")
    ] = None,
) -> None:
    """Watch a generated live database in which a model degrades."""
    from monitor.cli.demo import Demo
    from monitor.service.daemon import Daemon

    with nullcontext(directory) if directory else tempfile.TemporaryDirectory(prefix="model-monitor-demo-") as folder:
        generated = Demo(Path(folder))
        daemon = Daemon(lambda: load_settings(generated.config), logged_progress())
        with generated:
            daemon.run(_address(listen), lambda url: print(generated.introduction(url), flush=True))


def rebuild(
    source: Annotated[str, typer.Argument(help="The source's name.")],
    config: Config = DEFAULT_CONFIG,
    start: Annotated[
        str | None, typer.Option("--from", metavar="TIME", help="Only the buckets from this time on…")
    ] = None,
    stop: Annotated[str | None, typer.Option("--to", metavar="TIME", help="…that end by this time.")] = None,
    models: Models = None,
    force: Force = False,
) -> None:
    """Replace the stored history, or a span of it, by what the source holds now."""
    from monitor.notify.delivery import Notifier
    from monitor.service.source_monitor import Monitor
    from monitor.store.database import Store
    from monitor.store.lock import writing
    from monitor.store.source_store import SourceStore
    from monitor.sync.rebuild import rebuild, rebuild_span

    settings = load_settings(config)
    (chosen,), notifier = settings.sources_named(source), Notifier(settings.notify)
    span = _span(chosen, start, stop) if start or stop or models else None
    with writing(Store(settings.store)) as store, progress() as show:
        if span:
            log.info("source %s: %s", source, rebuild_span(SourceStore(store, chosen), *span, models or (), show))
        elif lost := rebuild(chosen, store, time.time(), show, force=force):
            log.warning("%s", lost)
        with closing(Monitor(chosen, store, notifier=notifier)) as monitor:
            monitor.cycle()
    log.info("source %s: rebuilt, %d model(s)", source, len(monitor.snapshot.models))


def rename(
    old: Annotated[str, typer.Argument(help="The name that the history is stored under.")],
    new: Annotated[str, typer.Argument(help="The source's name in the configuration.")],
    config: Config = DEFAULT_CONFIG,
    force: Force = False,
) -> None:
    """Move a source's history to its new name."""
    from monitor.store.database import Store
    from monitor.store.lock import writing
    from monitor.store.rename import rename

    settings = load_settings(config)
    (chosen,) = settings.sources_named(new)
    with writing(Store(settings.store)) as store:
        rename(settings, store, old, chosen, force=force)
    log.info('source %s: has the history of "%s" now', new, old)


def migrate(config: Config = DEFAULT_CONFIG) -> None:
    """Create or upgrade the store. `run` does that itself."""
    from monitor.store.database import Store, versions
    from monitor.store.lock import writing

    store = Store(load_settings(config).store)
    with store if store.version() == versions()[-1] else writing(store):
        log.info("store %s: is at format %s", store.title, store.version())


def _load_to_run(config: Path) -> "Settings":
    from monitor.store.database import Store
    from monitor.store.rename import left_behind

    settings = load_settings(config)
    with suppress(StoreError), Store(settings.store) as store:  # a failing store is reported by the run itself
        for advice in left_behind(settings, store):
            log.warning("%s", advice)
    return settings


def _span(source: "SourceSettings", start: str | None, stop: str | None) -> tuple[float, float]:
    if not (start and stop):
        raise UsageError("to rebuild a part of a source, give both --from and --to")
    with parsing("--from and --to"):
        return parse_instant(start, source.timezone), parse_instant(stop, source.timezone)


def _address(listen: str | None) -> tuple[str, int] | None:
    from monitor.config.values import parse_address

    with parsing("--listen"):
        return parse_address(listen) if listen else None
