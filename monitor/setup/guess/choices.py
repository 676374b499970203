"""What the user has said, and asking for what the data cannot tell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from zoneinfo import ZoneInfo

from monitor.base.errors import UsageError, did_you_mean, parsing
from monitor.config.values import parse_zone
from monitor.source.db.relations import pick

Prompt = Callable[[str, Sequence[str], bool], str]  # a question, the candidates, and whether several may be named


@dataclass
class Choices:
    """Holds the options and the answers so far, and the notes for the user."""

    given: dict[str, str]  # by the option's name
    prompt: Prompt | None = None  # None off a terminal
    notes: list[str] = field(default_factory=list)  # what the user should know beside the guesses
    rejected: dict[str, str] = field(default_factory=dict)  # why a table refused an option's expression

    @property
    def zone(self) -> ZoneInfo:
        with parsing("--timezone"):
            return parse_zone(self.given.get("timezone", "UTC"))

    def stated(self, option: str, names: Sequence[str]) -> str | None:
        return self.spelled(option, self.given[option], names) if option in self.given else None

    def one(self, option: str, question: str, likely: Sequence[str], possible: Sequence[str]) -> str:
        """What the option says, or the only likely answer, or else the user's."""
        if option not in self.given and len(likely) == 1:
            return likely[0]
        return self.spelled(option, self.ask(option, question, likely or possible), possible)

    def ask(self, option: str, question: str, candidates: Sequence[str], *, several: bool = False) -> str:
        if option not in self.given:
            if not self.prompt:
                listed = ", ".join(candidates[:30]) + (", …" if len(candidates) > 30 else "")
                raise UsageError(f"{question} Say so with --{option}. Candidates: {listed}")
            self.given[option] = self.prompt(question, candidates, several)
        return self.given[option]

    def spelled(self, option: str, name: str, names: Sequence[str]) -> str:
        """The one of `names` that the user means."""
        if found := pick(name.strip(), names):
            return found
        if name.strip() in self.rejected:
            raise UsageError(f"--{option}: the database rejects the expression: {self.rejected[name.strip()]}")
        raise UsageError(f'--{option}: there is no "{name}" that could serve. {did_you_mean(name, names)}')


def best(names: Sequence[str], score: Callable[[str], float]) -> list[str]:
    """The names that share the highest score, if it is above 0."""
    scores = {name: score(name) for name in names}
    top = max(scores.values(), default=0)
    return [name for name in names if scores[name] == top > 0]
