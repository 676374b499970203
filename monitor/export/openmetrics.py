"""History as a backfill file for `promtool tsdb create-blocks-from openmetrics`."""

from collections.abc import Iterator, Mapping, Sequence

from monitor.export.gauges import family, help_for, label_text
from monitor.history.report import Block


def backfill(blocks: Sequence[Block], extra_labels: Mapping[str, str], now: float) -> Iterator[str]:
    """Each block must hold one window, in time order. A bucket that has not ended is left to the live scrape."""
    for name, help_text in help_for({block.settings.name: block.settings for block in blocks}.values()).items():
        header = f"# HELP {name} {help_text}\n# TYPE {name} gauge\n"
        for block in blocks:
            for metric in block.settings.catalog.metrics:
                if family(metric, segment=block.part is not None) != name or not len(block.sums):
                    continue
                labels = {"source": block.settings.name, "model": block.model, "window": block.windows[0]}
                labels |= {"segment": block.part[0], "value": block.part[1]} if block.part else {}
                labels |= {"interval": metric.interval} if metric.interval else {}
                head = f"{name}{{{label_text(**labels | dict(extra_labels))}}}"
                samples = zip(metric(block.settings.catalog.sums(block.sums)).tolist(), block.ends, strict=True)
                yield header + "".join(f"{head} {v!r} {end:.0f}\n" for v, end in samples if v == v and end <= now)
                header = ""
    yield "# EOF\n"
