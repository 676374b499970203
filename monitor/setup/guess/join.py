"""The key on which two tables join, such that each key has one actual."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from monitor.base.times import DAY, roughly
from monitor.setup import words
from monitor.setup.guess import timing
from monitor.setup.guess.choices import Choices
from monitor.setup.guess.derived import split
from monitor.setup.guess.sample import Sample
from monitor.setup.words import is_identifier, stem

Link = tuple[str, str]  # a column of the predictions, and one of the actuals
FEW_REPEATS = 0.01  # of the rows: repeats that are accidents, which the monitor leaves out and counts


@dataclass(frozen=True)
class KeyFinder:
    """Tries keys on the samples of the predictions, `p`, and of the actuals, `a`."""

    p: Sample
    a: Sample
    prediction: str
    actual: str
    time: str | None  # the predictions'
    aside: frozenset[str]  # columns of the predictions that have another job
    choices: Choices

    def key(self) -> list[Link]:
        if "key" in self.choices.given:
            return self._ask("")
        key = self._with_time(self.links())
        if not key or (self.p.is_whole and self.a.is_whole and not len(self._pairs(key))):
            tried = f"No rows match on {_spell(key)}. " if key else ""
            return self._ask(f"{tried}On which columns do {self.p.name} and {self.a.name} join?")
        if doubt := self._other_periods(key) or self._unexplained_repeats(key):
            return self._ask(f"{doubt} On which columns do {self.p.name} and {self.a.name} join?")
        if self._matches(key) >= 100 and self._agreement(key) < 0.05:
            note = f"Joined on {_spell(key)}, predictions and actuals look unrelated. Is that the key?"
            self.choices.notes.append(note)
        return key

    def arrived(self, key: Sequence[Link]) -> str | None:
        columns = [column for _, column in key]
        events = [column for column in self.a.times if column in columns]
        events = events or [c for c in timing.likely_times(self.a) if not self.time or timing.is_regular(self.a, c)]
        return timing.find_arrived(self.a, events, self.actual, is_filled_in_later=False)

    def _ask(self, question: str) -> list[Link]:
        links = [*self._named_links(), *((own, other) for own in self.p.times for other in self.a.times)]
        candidates = [_spell([link]) for link in links] or [f"COLUMN={column}" for column in self.a.labels]
        parts = [split(part, "=") for part in split(self.choices.ask("key", question, candidates, several=True))]
        spelled = self.choices.spelled
        return [
            (spelled("key", own[0], self.p.columns), spelled("key", own[-1], self.a.columns)) for own in parts if own
        ]

    def _candidates(self) -> tuple[list[str], list[str]]:
        ours = [column for column in self.p.labels if column not in self.aside]
        return ours, [column for column in self.a.labels if column != self.actual]

    def _named_links(self) -> list[Link]:
        ours, theirs = self._candidates()
        links = []
        for own in ours:
            for other in theirs:
                if _is_plain_id(own) or _is_plain_id(other):
                    is_link = is_identifier(own) and is_identifier(other)
                else:
                    is_link = own.casefold() == other.casefold() or stem(own) == stem(other) != frozenset()
                links += [(own, other)] if is_link else []
        exact = [(own, other) for own, other in links if own.casefold() == other.casefold() and not _is_plain_id(own)]
        taken = [{link[side] for link in exact} for side in (0, 1)]
        return exact + [(own, other) for own, other in links if own not in taken[0] and other not in taken[1]]

    def links(self) -> list[Link]:
        """Without the time, unless the user names it."""
        if "key" in self.choices.given:
            return self._ask("")
        named = self._named_links()
        shared = [link for link in named if not any(map(_is_plain_id, link))]
        shared += self._links_by_values(named)
        # Each table may number its own rows, and those numbers then match perfectly and mean nothing.
        bare = [link for link in named if any(map(_is_plain_id, link)) and self._may_match([link])]
        references = [link for link in bare if self._refers(link)]
        rows = [link for link in shared if is_identifier(link[0]) and self._names_rows(link, shared)]
        proven = [link for link in bare if self._beats(link, self._with_time(shared), is_only=len(bare) == 1)]
        if singles := [link for link in references if self._is_nearly_unique(link[1])] + rows or proven:
            return [max(singles, key=lambda link: self._agreement([link]))]
        shared += references
        for link in [link for link in shared if not is_identifier(link[0])]:
            rest = [other for other in shared if other != link]
            key, shorter = self._with_time(shared), self._with_time(rest)
            # Both tables may have a `status` or a `quantity`, each with its own meaning.
            is_as_unique = shorter and self._repeated_share(shorter) == self._repeated_share(key)
            if is_as_unique and self._matches(shorter) > self._matches(key):
                shared = rest
        return shared

    def _beats(self, link: Link, rival: list[Link], *, is_only: bool) -> bool:
        """Whether an `id` is a better key than all else that the tables share."""
        if not rival:
            return is_only or self._agreement([link]) > 0.3
        if self._repeated_share(rival) <= FEW_REPEATS:
            return self._agreement([link]) > max(0.3, self._agreement(rival) + 0.05)
        is_consistent = self._matches([link, *rival]) > 0.95 * self._matches([link])
        return is_consistent or self._agreement([link]) > max(0.3, self._agreement(rival) - 0.05)

    def _links_by_values(self, named: Sequence[Link]) -> list[Link]:
        """Text columns such as `sku` and `item`, which have only their values in common."""
        ours, theirs = self._candidates()
        ours = [c for c in ours if c not in self.p.numbers and c not in [link[0] for link in named]]
        theirs = [c for c in theirs if c not in self.a.numbers and c not in [link[1] for link in named]]
        known = {other: set(self.a.keys([other])[0].dropna()) for other in theirs}
        links = []
        for own in ours:
            values = set(self.p.keys([own])[0].dropna()) - {"True", "False"}
            links += [(own, c) for c in theirs if len(values & known[c]) > min(len(values), len(known[c])) / 2][:1]
        return links

    def _refers(self, link: Link) -> bool:
        """As `order_id` does to the `id` of `orders`."""
        own, other = link
        if _is_plain_id(own) and not _is_plain_id(other):
            subject = words.words(other) - words.IDENTIFIER
            return subject <= words.words(self.p.name) | words.PREDICTED
        return not _is_plain_id(own) and words.words(own) - words.IDENTIFIER <= words.words(self.a.name)

    def _names_rows(self, link: Link, shared: Sequence[Link]) -> bool:
        """Whether this id alone tells apart all that the shared columns do."""
        ours = [own for own, _ in shared]
        return self._is_nearly_unique(link[1]) and self.p.distinct(link[0]) == self.p.distinct(*ours)

    def _is_nearly_unique(self, column: str) -> bool:
        return self.a.distinct(column) > len(self.a.rows) / 3

    def _with_time(self, links: list[Link]) -> list[Link]:
        """The key of a time series includes the time."""
        if not self.time or not (times := timing.likely_times(self.a)):
            return links
        key = max(([*links, (self.time, other)] for other in times), key=self._matches)
        if links and self._repeated_share(links) <= FEW_REPEATS:
            # One actual for each `store` may only mean that one day's actuals have come so far.
            is_series = self.p.distinct(*(own for own, _ in key)) > 1.5 * self.p.distinct(*(own for own, _ in links))
            is_series = is_series and timing.is_regular(self.p, self.time)
            return key if is_series and self._matches(key) > self._matches(links) / 2 else links
        is_scheduled = timing.is_regular(self.p, self.time) and timing.is_regular(self.a, key[-1][1])
        if links and not is_scheduled and self._matches(key) <= self._matches(links) / 2:
            return links
        return key if self._may_match(key) else links

    def _other_periods(self, key: Sequence[Link]) -> str | None:
        """A join by the instant would score a day's forecast against the reading at midnight."""
        for own, other in key:
            if own == self.time:
                period, step = timing.gaps(self.p, own).min(), timing.gaps(self.a, other).median()
                if period > 0.9 * DAY and period > 3 * step:
                    return (
                        f"The predictions are {roughly(period)} apart, and the actuals {roughly(step)}. If those "
                        "should be added up, give --aggregate sum. Otherwise only the one at the same instant counts."
                    )
        return None

    def _unexplained_repeats(self, key: Sequence[Link]) -> str | None:
        """Why the actuals that share a key might not be revisions of one."""
        columns = [column for _, column in key]
        if (share := self._repeated_share(key)) <= FEW_REPEATS:
            return None
        doubt = f"{share:.0%} of the rows of {self.a.name} repeat a {_spell(key)}"
        others = [c for c in self._candidates()[1] if c not in columns and self.a.distinct(c) < len(self.a.rows) / 2]
        if apart := [c for c in others if self.a.repeats(*columns, c) <= FEW_REPEATS * len(self.a.rows)]:
            return f"{doubt}, and differ in {apart[0]}. If they should be added up, give --aggregate sum."
        stamp = self.arrived(key)
        if not stamp or self.a.repeats(*columns, stamp) > FEW_REPEATS * len(self.a.rows):
            return f"{doubt}, and nothing says which counts. To add up those of each period, give --aggregate sum."
        if not words.says(stamp, words.REVISION_TIME) and share > 0.3:
            return f"{doubt}, too many to take for corrections."
        ours = [own for own, _ in key]
        if self.time and self.p.distinct(*ours, self.time) > (1 + share / 2) * self.p.distinct(*ours):
            return f"{doubt}, which is also predicted at several times, perhaps once for each."
        return None

    def _repeated_share(self, key: Sequence[Link]) -> float:
        return self.a.repeats(*(column for _, column in key)) / len(self.a.rows)

    def _pairs(self, key: Sequence[Link]) -> pd.DataFrame:
        """One pair for each key that both samples hold."""
        on = list(range(len(key)))
        ours, theirs = (
            table.keys([link[side] for link in key]).astype(object).assign(**{name: table.values(value)})
            for side, table, name, value in ((0, self.p, "p", self.prediction), (1, self.a, "y", self.actual))
        )
        return ours.drop_duplicates(on, keep="last").dropna(subset=on).merge(theirs.drop_duplicates(on, keep="last"))

    def _matches(self, key: Sequence[Link]) -> int:
        return len(self._pairs(key))

    def _may_match(self, key: Sequence[Link]) -> bool:
        return not (self.p.is_whole and self.a.is_whole) or self._matches(key) > 0

    def _agreement(self, key: Sequence[Link]) -> float:
        """The correlation of predictions and actuals, less what chance could give. A wrong key has none."""
        pairs = self._pairs(key)[["p", "y"]].dropna().rank()
        if len(pairs) < 3 or pairs.nunique().min() < 2:
            return 0
        return float(pairs["p"].corr(pairs["y"]) - len(pairs) ** -0.5)


def _spell(key: Sequence[Link]) -> str:
    """As --key takes it."""
    return ",".join(own if own == other else f"{own}={other}" for own, other in key)


def _is_plain_id(column: str) -> bool:
    return column in words.ROW_INDEX or words.says_only(column, frozenset({"id", "uuid", "key"}))
