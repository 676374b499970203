"""The sentence that `explain` starts with."""

from collections.abc import Sequence
from dataclasses import dataclass

from monitor.analysis.explain.causes import Cause, causes, describe_outliers, describe_value, traffic_clearly_moved
from monitor.analysis.explain.change import Change, onset, traffic_onset
from monitor.analysis.explain.features import ColumnTrials
from monitor.analysis.explain.inputs import ChangedInput
from monitor.analysis.explain.suspects import clear_score, standing_out
from monitor.analysis.subject import series_of_value
from monitor.base.times import iso, roughly
from monitor.metrics.shares import Shares, mae
from monitor.metrics.sums import Label, Series, Sums
from monitor.source.queries.error_rows import ErrorRow
from monitor.store.source_store import SourceStore


@dataclass(frozen=True)
class Answer:
    summary: str
    causes: Sequence[Cause] = ()
    began: int | None = None

    def with_inputs(self, inputs: Sequence[ChangedInput]) -> "Answer":
        """An input is a cause only if the error changed too, and not if it is the mix that has been named."""
        named = {cause.segment for cause in self.causes if cause.kind == "mix"}
        found = [Cause("input", own.words, None, own.column) for own in inputs if own.column not in named]
        if not self.causes or not found:
            return self
        return Answer(f"{self.summary} An input changed: {found[0].words}.", [*self.causes, *found], self.began)


@dataclass(frozen=True)
class Explainer:
    """Holds one change in a model's MAE, and all the evidence for its cause."""

    stored: SourceStore
    model: str
    series: Series
    change: Change
    breakdowns: Sequence[Shares]
    outliers: Sequence[ErrorRow]
    tried: ColumnTrials

    def answer(self) -> Answer:
        change = self.change
        old, new = float(mae(change.before)), float(mae(change.after))
        if change.is_clear or any(traffic_clearly_moved(change, shares) for shares in self.breakdowns):
            found = causes(change, self.breakdowns, self.outliers)
            percent = f" {abs(new / old - 1):.0%}" if old else ""
            moved = f"MAE {'rose' if new > old else 'fell'}{percent}, from {old:.4g} to {new:.4g}"
            link = ":" if found[0].kind == "broad" else ", because"
            return self._dated(f"{moved}{link} {found[0].words}", found)
        steady = f"MAE is {new:.4g} against {old:.4g} in the baseline"
        if cause := self._hidden_cause():
            return self._dated(f"{cause.words}, though overall {steady}", [cause])
        return Answer(f"{self.model}: no clear change. {steady}, which is within its usual variation.")

    def _hidden_cause(self) -> Cause | None:
        """A value or some rows that got worse, though the overall MAE does not show it."""
        for shares in self.breakdowns:
            for row, _ in standing_out(shares, 1):
                label = Label(shares.breakdown, shares.values[row])
                alone = Change.between(self._series_of(label), self.change.baseline, self.change.recent)
                if not alone or alone.score <= clear_score(shares) or alone.size <= 0.25 * mae(alone.before):
                    continue
                own_outliers = [outlier for outlier in self.outliers if outlier.parts[label.breakdown] == label.value]
                if causes(alone, [], own_outliers)[0].kind != "outliers":
                    kind = "version" if label.breakdown == "version" else "segment"
                    return Cause(kind, describe_value(shares, row), None, *label)
        extreme = [row for row in self.outliers if abs(row.error) > 2 * self.change.before["worst"]]
        verb = "stands" if len(extreme) == 1 else "stand"
        return Cause("outliers", f"{describe_outliers(extreme)} {verb} out") if extreme else None

    def _dated(self, words: str, found: Sequence[Cause]) -> Answer:
        grid, began = self.stored.settings.grid, self._onset(found[0])
        ago = roughly(grid.start(self.change.recent.stop) - grid.start(began))
        since = f"It began about {iso(grid.start(began))}, {ago} before the window's end"
        return Answer(f"{self.model}: {words}. {since}.", found, began)

    def _onset(self, cause: Cause) -> int:
        change = self.change
        if cause.kind == "outliers":
            return min(row.bucket for row in self.outliers)
        if cause.segment is None or cause.value is None:
            return onset(self.series, change)
        own = self._series_of(Label(cause.segment, cause.value))
        alone = Change.between(own, change.baseline, change.recent)
        shares = next(shares for shares in self.breakdowns if shares.breakdown == cause.segment)
        if cause.kind != "mix" and alone and not shares.is_new[shares.values.index(cause.value)]:
            return onset(own, alone)
        # A sample does not show a value's share of each bucket.
        is_sampled = cause.segment in self.tried.cuts
        return onset(self.series, change) if is_sampled else traffic_onset(self.series, own, change)

    def _series_of(self, label: Label) -> Series:
        if label.breakdown in self.tried.cuts:
            return self.tried.series_of(self.series.layout, label)
        return series_of_value(self.stored, self.model, label, self.change.baseline.start, self.change.recent.stop)


def suspects_in(breakdowns: Sequence[Shares], found: Sequence[Cause], change: Change) -> list[Label]:
    """The values in whose rows an input may have changed: those named, and the three that stand out most."""
    named = [Label(cause.segment, cause.value) for cause in found if cause.segment and cause.value is not None]
    sign = 1 if change.size >= 0 else -1
    scored = [(score, Label(s.breakdown, s.values[row])) for s in breakdowns for row, score in standing_out(s, sign)]
    return [*named, *(label for _, label in sorted(scored, reverse=True)[:3])]


def describe(model: str, now: Sums, breakdowns: Sequence[Shares]) -> str:
    """Without a baseline, where the error lies."""
    if not now["weight"]:
        return f"{model}: all {now['n']:,.0f} pairs have a weight of 0, so there is no error to explain."
    pairs = f"{now['n']:,.0f} pair{'s' * int(now['n'] != 1)}"
    summary = f"{model}: MAE is {float(mae(now)):.4g} on {pairs}, with no earlier time to compare them with."
    leads = [(s.error_share[row] - s.traffic[row], s, row) for s in breakdowns for row in range(len(s.values))]
    lead, shares, row = max(leads, key=lambda item: item[0], default=(0, None, 0))
    if shares and lead > 0.1:
        summary += (
            f" {shares.breakdown} = {shares.values[row]} holds {shares.error_share[row]:.0%} of the error, "
            f"with {shares.traffic[row]:.0%} of the traffic."
        )
    return summary
