"""One thing that `check` has found."""

from dataclasses import dataclass, field
from typing import Any, Literal

Status = Literal["ok", "warning", "error"]


@dataclass(frozen=True)
class CheckResult:
    check: str
    status: Status
    summary: str
    value: float | None = None  # the figure that the summary is about
    rows: list[dict[str, Any]] = field(default_factory=list)
    source: str | None = None
    exit_status: int = 0
