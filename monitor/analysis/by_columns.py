"""Reading a source by columns that a command names, whether they are configured or not."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from monitor.base.errors import ConfigError, UsageError
from monitor.config import Column, SourceSettings
from monitor.source.reader import Source


@contextmanager
def reading_by(settings: SourceSettings, names: Iterable[str]) -> Iterator[Source]:
    """A source whose settings have all these columns as breakdowns."""
    place = settings.place
    if extra := [Column(name=name) for name in dict.fromkeys(names) if name not in settings.breakdowns]:
        fields = {name: getattr(settings, name) for name in SourceSettings.model_fields}
        settings = SourceSettings.model_construct(None, **fields | {"segments": (*settings.segments, *extra)})
        settings._place = place
    with closing(Source(settings)) as source:
        try:
            yield source
        except ConfigError as error:
            where, _, fault = str(error).partition("]: ")
            if extra and where.startswith(f"{place}.segments["):
                raise UsageError(f"--by: {fault}") from None
            raise
