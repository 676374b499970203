"""Commands that write the store."""

import logging
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from monitor.base.errors import UsageError
from monitor.cli.console import logged_progress, progress
from monitor.cli.options import DEFAULT_CONFIG, Config, chosen_sources, load_settings

log = logging.getLogger(__name__)
Listen = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve here, whatever `listen` says.")]


def run(
    config: Config = DEFAULT_CONFIG,
    once: Annotated[bool, typer.Option("--once", help="Catch up, audit, evaluate the alerts and exit.")] = False,
    listen: Listen = None,
) -> None:
    """Watch the sources, serve gauges and raise alerts."""
    if once:
        from monitor.service.once import run_once

        with progress() as show:
            raise typer.Exit(run_once(load_settings(config), show))
    from monitor.service.daemon import Daemon

    Daemon(lambda: load_settings(config), logged_progress()).run(_address(listen))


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
        world = Demo(Path(folder))
        daemon = Daemon(lambda: load_settings(world.config), logged_progress())
        with world:
            daemon.run(_address(listen), lambda url: print(world.introduction(url), flush=True))


def rebuild(
    source: Annotated[str, typer.Argument(help="The source's name.")],
    config: Config = DEFAULT_CONFIG,
    force: Annotated[bool, typer.Option("--force", help="Go on even if that loses history.")] = False,
) -> None:
    """Read a source again from nothing."""
    from contextlib import closing

    from monitor.notify.delivery import Notifier
    from monitor.service.source_monitor import Monitor
    from monitor.store.database import Store
    from monitor.store.lock import writing
    from monitor.sync.rebuild import rebuild

    settings = load_settings(config)
    (chosen,), notifier = chosen_sources(settings, source), Notifier(settings.notify)
    with writing(Store(settings.store)) as store, progress() as show:
        if lost := rebuild(chosen, store, time.time(), show, force=force):
            log.warning("%s", lost)
        with closing(Monitor(chosen, store, notifier=notifier)) as monitor:
            monitor.cycle()
    log.info("source %s: rebuilt, %d model(s)", source, len(monitor.snapshot.models))


def migrate(config: Config = DEFAULT_CONFIG) -> None:
    """Create or upgrade the store. `run` does that itself."""
    from monitor.store.database import Store, versions
    from monitor.store.lock import writing

    store = Store(load_settings(config).store)
    with store if store.version() == versions()[-1] else writing(store):
        log.info("store %s: is at format %s", store.title, store.version())


def _address(listen: str | None) -> tuple[str, int] | None:
    from monitor.config.values import parse_address

    try:
        return parse_address(listen) if listen else None
    except ValueError as error:
        raise UsageError(f"--listen: {error}") from None
