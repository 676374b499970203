"""Choosing the bins of a column when it first shows values. They then stay for good."""

import statistics
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from monitor.histograms.bins import Bins, detail_of, scale_of
from monitor.metrics.sums import CellKey
from monitor.source.queries.predictions import SAMPLE_ROWS, PredictionRows
from monitor.source.reader import Source
from monitor.source.schema.fields import NUMBERS, TIMES, Kind
from monitor.source.schema.names import model_name

_SAMPLE_BUCKETS = 8
_EARLY_BUCKETS, _EARLY_ROWS = 25, 20_000  # that a sample is spread over, at least; the source scans them all


def choose_kinds(source: Source, bins: Bins) -> None:
    for (number, _), field in zip(bins.watched(source.settings)[1:], source.mapping.features, strict=False):
        column = bins.columns[number]
        if column.is_number is None and field.kind is not Kind.UNKNOWN:
            column.is_number = field.kind in NUMBERS
            column.is_identifier = field.kind in (*TIMES, Kind.OTHER)


def fit_scales(source: Source, bins: Bins, cells: Mapping[CellKey, float]) -> None:
    """Give the models of these cells the scales that they lack, from a sample of their earliest rows."""
    by_model: dict[str, dict[int, float]] = defaultdict(dict)
    taken = defaultdict[str, float](float)
    for (model, bucket), rows in sorted(cells.items()):
        if len(by_model[model]) < _EARLY_BUCKETS or taken[model] < _EARLY_ROWS:
            by_model[model][bucket] = rows
            taken[model] += rows
    buckets: set[int] = set()
    for own in by_model.values():
        wanted = max(_SAMPLE_BUCKETS, SAMPLE_ROWS * len(own) / max(sum(own.values()), 1))
        buckets.update(list(own)[:: max(int(len(own) / wanted), 1) | 1])  # an odd step meets every hour of the day
    columns = [bins.columns[number] for number, _ in bins.watched(source.settings)]
    positions = [i for i, column in enumerate(columns) if column.is_number]
    found = PredictionRows(source, columns, min(buckets), max(buckets) + 1, by_model.keys())
    samples, width = defaultdict(list), len(found.models)
    for row in found.sample(positions, buckets):
        samples[model_name(tuple(row[:width]), source.settings.name)].append(row[width:])
    for model in by_model.keys() & samples.keys():
        for i, values in zip(positions, np.array(samples[model], dtype=np.float64).T, strict=True):
            if model not in columns[i].scales and len(known := values[~np.isnan(values)]):
                columns[i].scales[model] = scale_of(known, detail_of(i, statistics.mean(by_model[model].values())))
