"""The validated, frozen settings of a whole file. docs/configuration.md describes every key."""

from typing import Self

from pydantic import Field, model_validator

from monitor.base.errors import UsageError, did_you_mean
from monitor.base.times import Duration
from monitor.config.alerts import ALERT_LABELS
from monitor.config.notify import Route
from monitor.config.source import SourceSettings
from monitor.config.values import Address, InvalidKey, OneOrMore, Section, Span, Url, refuse_repeats


class Settings(Section):
    store: Url = Field("sqlite:///monitor.db", validate_default=True, repr=False)
    listen: Address = ("127.0.0.1", 8900)
    interval: Span = Duration.parse("1m")
    sources: tuple[SourceSettings, ...] = Field(min_length=1, max_length=200)
    notify: OneOrMore[Route] = Field((), max_length=50)

    def interval_of(self, source: SourceSettings) -> float:
        return (source.interval or self.interval).seconds

    def sources_named(self, name: str | None) -> list[SourceSettings]:
        """All of them for None."""
        if sources := [source for source in self.sources if name in (None, source.name)]:
            return sources
        raise UsageError(f'there is no source "{name}". {did_you_mean(str(name), [s.name for s in self.sources])}')

    def name_places(self, file: str) -> None:
        for position, source in enumerate(self.sources):
            source._place = f"{file}: sources[{position}]"

    @model_validator(mode="after")
    def _check(self) -> Self:
        refuse_repeats("sources", "source", (source.name for source in self.sources))
        added = (label for source in self.sources for name in source.alert_names for label in source.labels_of(name))
        labels = {*ALERT_LABELS, *added}
        for position, route in enumerate(self.notify):
            if label := min(route.match.keys() - labels, default=None):
                message = f"no alert has this label. {did_you_mean(label, labels)}"
                raise InvalidKey(f"notify[{position}].match.{label}", message)
        if not self.interval.seconds:
            raise InvalidKey("interval", "must be above 0")
        if self.store.get_backend_name() not in ("sqlite", "postgresql"):
            raise InvalidKey("store", "must be a SQLite or a PostgreSQL URL")
        urls = [source.url_of(table) for source in self.sources for table in (source.predictions, source.actuals)]
        if self.store.drivername == "sqlite" and self.store in urls:
            raise InvalidKey("store", "is also a source, and a source is never written to. Choose another file")
        return self
