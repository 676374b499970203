"""/metrics: the monitor's own health through prometheus-client, then the models' lines as the cycles left them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from monitor import __version__
from monitor.export.gauges import FIRING, PREFIX, help_for, source_alert_line
from monitor.export.snapshot import Snapshot

_PROCESS = ProcessCollector(registry=None)


@dataclass(frozen=True)
class HealthCollector:
    """A collector over snapshots, which never change."""

    snapshots: Sequence[Snapshot]
    is_leader: bool

    def collect(self) -> Iterator[Metric]:
        build = GaugeMetricFamily(f"{PREFIX}build_info", "The running version.", labels=["version"])
        build.add_metric([__version__], 1)
        yield build
        yield GaugeMetricFamily(
            f"{PREFIX}leader", "Whether this daemon is the one that writes the store.", self.is_leader
        )
        for name, text, field in (
            ("source_up", "Whether the last cycle succeeded.", "is_up"),
            ("last_success_timestamp_seconds", "When the last successful cycle began.", "last_success"),
            ("cycle_duration_seconds", "How long the last cycle took, from reading to rendering.", "cycle_seconds"),
            ("interval_seconds", "The configured time between cycles.", "interval"),
        ):
            gauge = GaugeMetricFamily(PREFIX + name, text, labels=["source"])
            for snapshot in self.snapshots:
                if (value := getattr(snapshot, field)) is not None:
                    gauge.add_metric([snapshot.settings.name], value)
            yield gauge
        cycles = CounterMetricFamily(f"{PREFIX}cycles", "Cycles, by their result.", labels=["source", "result"])
        repairs = CounterMetricFamily(f"{PREFIX}audit_repairs", "Buckets that the audit put right.", labels=["source"])
        for snapshot in self.snapshots:
            repairs.add_metric([snapshot.settings.name], snapshot.repairs)
            for result, count in snapshot.cycles.items():
                cycles.add_metric([snapshot.settings.name, result], count)
        yield from (cycles, repairs, *_PROCESS.collect())


def exposition(snapshots: Sequence[Snapshot], *, is_leader: bool) -> list[bytes]:
    pieces = [generate_latest(HealthCollector(snapshots, is_leader))]
    for family, text in help_for(snapshot.settings for snapshot in snapshots).items():
        samples = [lines for snapshot in snapshots for lines in snapshot.gauges.get(family, ()) if lines]
        samples += map(source_alert_line, snapshots) if family == FIRING else []
        if samples:
            pieces += [f"# HELP {family} {text}\n# TYPE {family} gauge\n".encode(), *samples]
    return pieces
