"""Opening a source for one question, which may name columns that are not configured."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from monitor.base.errors import ConfigError, UsageError
from monitor.config import Column, SourceSettings
from monitor.source.reader import Source


@contextmanager
def open_source(settings: SourceSettings, by: Iterable[str] = ()) -> Iterator[Source]:
    """Its settings have all the `by` columns as breakdowns. An error in one of those blames `--by`."""
    place = settings.place
    if extra := [Column(name=name) for name in dict.fromkeys(by) if name not in settings.breakdowns]:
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
