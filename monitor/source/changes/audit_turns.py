"""In which cycles an audit runs, and how far it goes."""

import math
from collections.abc import Callable
from typing import NamedTuple

from monitor.config import SourceSettings

# With `audit: auto`, a large table's cycles save their time up for a turn, so that most of them cost only what arrived.
# A round then takes under two hours at the default interval.
SMALL_ROWS, TURN_CYCLES, ROUND_TURNS = 250_000, 28, 4


class Allowance(NamedTuple):
    seconds: float
    share: float = math.inf  # of a round


class AuditTurns:
    """Holds the cycles left until the next turn."""

    def __init__(self, settings: SourceSettings) -> None:
        self._settings, self._idle_cycles = settings, 0

    def take(self, count_rows: Callable[[], int]) -> Allowance | None:
        """Call it once a cycle. None if this cycle has no turn."""
        audit = self._settings.audit
        if self._idle_cycles or not audit.seconds:
            self._idle_cycles = max(0, self._idle_cycles - 1)
            return None
        if audit.text != "auto" or count_rows() <= SMALL_ROWS:
            return Allowance(audit.seconds)
        self._idle_cycles = TURN_CYCLES - 1
        return Allowance(audit.seconds * TURN_CYCLES, 1 / ROUND_TURNS)
