"""Rolling error metrics and alerts for deployed regression and forecast models."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from monitor.notebook import Client

__version__ = "0.3.0"


def connect(config: str | Path = "monitor.yaml") -> "Client":
    """The answers of the commands, for a notebook or a script. It only reads, so it works beside the daemon."""
    from monitor.notebook import Client  # with pandas, which the commands can do without

    return Client(config)
