"""Models' gauges as Prometheus text, rendered when a model changes and not when it is scraped.

prometheus-client takes about 8 µs a sample, more than a whole cycle may cost, so these lines are written here.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

import numpy as np

from monitor.alerts.alert import Alert, Subject
from monitor.alerts.inputs.state import ColumnStatus
from monitor.alerts.source_down import subject_of
from monitor.config import SourceSettings
from monitor.export.snapshot import ModelStatus, Snapshot
from monitor.history.breakdowns import within_max_values
from monitor.history.sums_cache import SumsCache
from monitor.metrics import Catalog, early, percentiles
from monitor.metrics.definition import Metric
from monitor.metrics.sums import Label, Sums
from monitor.source.schema.names import OTHER, label_number
from monitor.windows import Windows

PREFIX = "model_monitor_"
EXCLUDED, WINDOW_END = f"{PREFIX}excluded_pairs", f"{PREFIX}window_end_timestamp_seconds"
DELAY = f"{PREFIX}actuals_delay_seconds"
FIRING, THRESHOLD = f"{PREFIX}alert_firing", f"{PREFIX}alert_threshold"
VALUE = f"{PREFIX}alert_value"
NULL_RATIO, SCORE = f"{PREFIX}input_null_ratio", f"{PREFIX}input_score"
_BATCH = 100  # models for which each formula runs once
Lines = dict[str, str]  # by family


def family(metric: Metric, *, segment: bool = False) -> str:
    name = "pairs" if metric.key == "n" else metric.key + ("_ratio" if metric.is_ratio else "")
    return PREFIX + ("segment_" if segment else "") + name


_ALL = Catalog.of(levels=(0.1, 0.9), season=True, benchmark=True).metrics
HELP = {
    **{family(metric): f"{metric.help}, over the window." for metric in _ALL},
    **{family(m, segment=True): f"{m.help}, for one value of a breakdown." for m in _ALL if m.has_segment_gauge},
    **{family(metric): f"{metric.help}, over the window that ends with the newest." for metric in early.METRICS},
    NULL_RATIO: "The share of the newest day's predictions in which the column is NULL.",
    SCORE: "How unlike its past the column is. The alert `inputs` fires at 1.",
    EXCLUDED: "Pairs left out of some or all metrics, by reason.",
    WINDOW_END: "Where the model's windows end.",
    DELAY: "How long the model's actuals usually take.",
    FIRING: "Whether the alert fires.",
    VALUE: "The present value of what an open alert watches.",
    THRESHOLD: "The level at which the alert fires.",
}


def help_for(sources: Iterable[SourceSettings]) -> dict[str, str]:
    """`HELP`, and the same for the percentiles that these sources have."""
    own = (metric for settings in sources for metric in percentiles.metrics(settings.percentiles))
    return HELP | {family(metric): f"{metric.help}, over the window." for metric in own}


def escape(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def label_text(**labels: str) -> str:
    return ",".join(f'{name}="{escape(value)}"' for name, value in labels.items())


class SourceGauges:
    """Holds one source's sample lines, by family and model."""

    def __init__(self, settings: SourceSettings) -> None:
        self.settings, self.catalog = settings, settings.catalog
        self._heads: dict[str, tuple[str, list[str]]] = {}
        self._alert_heads: dict[str, dict[Subject, str]] = {}
        self._drawn: dict[str, Windows] = {}  # the windows that each model's lines show
        self._columns: dict[str, tuple[ColumnStatus, ...]] = {}  # and the columns
        self._value_heads: dict[float, str] = {}  # by a label's number
        self._lines: dict[str, dict[str, bytes]] = {family: {} for family in help_for([settings])}

    def update(self, changed: Mapping[str, ModelStatus | None], sums: SumsCache, labels: Mapping[int, Label]) -> None:
        """A model that is gone (None) or retired loses its lines."""
        shown = {model: status for model, status in changed.items() if status and not status.is_retired}
        for model in changed.keys() - shown.keys():
            for kept in (self._heads, self._alert_heads, self._drawn, self._columns):
                kept.pop(model, None)
            self._put(model, dict.fromkeys(self._lines, ""))
        moved = {model: s.windows for model, s in shown.items() if s.windows is not self._drawn.get(model)}
        for batch in (dict(list(moved.items())[at : at + _BATCH]) for at in range(0, len(moved), _BATCH)):
            for model, lines in self._windows(batch).items():
                self._put(model, {EXCLUDED: "", WINDOW_END: ""} | lines)
            if self.settings.breakdowns:
                self._put_segments(batch, sums, labels)
        self._drawn |= moved
        for model, status in shown.items():
            self._put(model, self._alerts(model, status))
            if status.columns is not self._columns.get(model):
                self._columns[model] = status.columns
                self._put(model, self._inputs(model, status.columns))
        self._put_newest({model: status.newest for model, status in shown.items() if status.newest})

    def text(self) -> dict[str, tuple[bytes, ...]]:
        """By family, each model's lines."""
        return {family: tuple(by_model.values()) for family, by_model in self._lines.items()}

    def _put(self, model: str, lines: Lines) -> None:
        for family, text in lines.items():
            self._lines[family][model] = text.encode()

    def _heads_of(self, model: str) -> tuple[str, list[str]]:
        if model not in self._heads:
            head = label_text(source=self.settings.name, model=model)
            self._heads[model] = head, [f'{head},window="{name}"' for name in self.settings.window_sizes]
        return self._heads[model]

    def _windows(self, models: Mapping[str, Windows]) -> dict[str, Lines]:
        sums = self.catalog.sums(np.array([found.sums for found in models.values()]))
        heads = [self._heads_of(model) for model in models]
        lines: list[Lines] = [{} for _ in models]
        every_head, width = [head for _, by_window in heads for head in by_window], len(self.settings.window_sizes)
        for metric in self.catalog.metrics:
            name, extra = family(metric), f',interval="{metric.interval}"' if metric.interval else ""
            each = iter(_lines(name, every_head, metric(sums).ravel().tolist(), extra))
            for own, text in zip(lines, map("".join, zip(*[each] * width, strict=True)), strict=True):
                own[name] = own.get(name, "") + text
        for reason, counts in self.catalog.excluded(sums).items():
            for row in np.flatnonzero(counts.any(axis=1)).tolist():
                values = np.where(counts[row] > 0, counts[row], np.nan).tolist()
                samples = _samples(EXCLUDED, heads[row][1], values, f',reason="{reason}"')
                lines[row][EXCLUDED] = lines[row].get(EXCLUDED, "") + samples
        for own, (head, _), found in zip(lines, heads, models.values(), strict=True):
            if found.is_scored:
                own[WINDOW_END] = _samples(WINDOW_END, [head], [self.settings.grid.start(found.end)])
            own[DELAY] = _samples(DELAY, [head], [found.timing.delay]) if found.timing else ""
        return dict(zip(models, lines, strict=True))

    def _put_newest(self, models: Mapping[str, Sums]) -> None:
        if models:
            sums = Sums(next(iter(models.values())).layout, np.array([own.values for own in models.values()]))
            for metric in early.METRICS:
                name = family(metric)
                for model, values in zip(models, metric(sums).tolist(), strict=True):
                    self._put(model, {name: _samples(name, self._heads_of(model)[1], values)})

    def _inputs(self, model: str, columns: Sequence[ColumnStatus]) -> Lines:
        heads = [f"{self._heads_of(model)[0]},{label_text(column=column.name)}" for column in columns]
        return {
            NULL_RATIO: _samples(NULL_RATIO, heads, [column.null_ratio for column in columns]),
            SCORE: _samples(SCORE, heads, [column.score for column in columns]),
        }

    def _put_segments(self, models: Mapping[str, Windows], sums: SumsCache, labels: Mapping[int, Label]) -> None:
        heads, rows = {}, []
        for model, found in models.items():
            spans = [(found.end - size, found.end) for size in self.settings.window_sizes.values()]
            by_window = within_max_values(self.settings, sums[model].breakdowns.over_each(spans), labels)
            heads[model] = [
                head + (self._value_heads.get(number) or self._value_head(int(number), labels))
                for head, parts in zip(self._heads_of(model)[1], by_window, strict=True)
                for number in parts.numbers.tolist()
            ]
            rows += [parts.sums for parts in by_window]
        everything = self.catalog.sums(np.concatenate(rows))
        for metric in (metric for metric in self.catalog.metrics if metric.has_segment_gauge):
            name, values = family(metric, segment=True), iter(metric(everything).tolist())
            for model, own in heads.items():
                self._put(model, {name: _samples(name, own, islice(values, len(own)))})

    def _value_head(self, number: int, labels: Mapping[int, Label]) -> str:
        others = (Label(breakdown, OTHER) for breakdown in self.settings.breakdowns)
        breakdown, value = labels.get(number) or next(other for other in others if label_number(other) == number)
        return self._value_heads.setdefault(number, "," + label_text(segment=breakdown, value=value))

    def _alerts(self, model: str, status: ModelStatus) -> Lines:
        known, watched = self._alert_heads.get(model, {}), status.thresholds
        self._alert_heads[model] = heads = {s: known.get(s) or _alert_head(self.settings, s) for s in watched}
        states = {alert.key: alert.state for alert in status.alerts}
        firing = [int(states.get(subject.key) == "firing") for subject in watched]
        values = [status.values.get(s.key, math.nan) if s.key in states else math.nan for s in watched]
        return {
            FIRING: _samples(FIRING, heads.values(), firing),
            VALUE: _samples(VALUE, heads.values(), values),
            THRESHOLD: _samples(THRESHOLD, heads.values(), watched.values()),
        }


def firing_lines(settings: SourceSettings, saved: Iterable[bytes], alerts: Iterable[Alert]) -> bytes:
    """The `saved` lines of `alert_firing`, brought up to date with these open alerts."""
    states = {line.rpartition(b" ")[0]: 0 for lines in saved for line in lines.split(b"\n") if line}
    for alert in (alert for alert in alerts if alert.model and alert.state == "firing"):
        subject = Subject(*(getattr(alert, name) for name in Subject._fields))
        states[f"{FIRING}{{{_alert_head(settings, subject)}}}".encode()] = 1
    return b"".join(b"%s %d\n" % sample for sample in states.items())


def source_alert_line(snapshot: Snapshot) -> bytes:
    """Apart from the models' lines, which a failed cycle leaves as they were."""
    head = _alert_head(snapshot.settings, subject_of(snapshot.settings))
    return _samples(FIRING, [head], [int(snapshot.source_alert is not None)]).encode()


def _alert_head(settings: SourceSettings, subject: Subject) -> str:
    labels = subject._asdict()
    labels = {"source": settings.name, "model": labels.pop("model"), "alert": labels.pop("name"), **labels}
    return label_text(**labels, **settings.labels_of(subject.name))


def _lines(name: str, heads: Iterable[str], values: Iterable[float], extra: str = "") -> list[str]:
    """An undefined value, which is NaN here, gives no sample."""
    start, middle = name + "{", extra + "} "
    return [f"{start}{head}{middle}{v!r}\n" if v - v == 0 else "" for head, v in zip(heads, values, strict=True)]


def _samples(name: str, heads: Iterable[str], values: Iterable[float], extra: str = "") -> str:
    return "".join(_lines(name, heads, values, extra))
