"""The commands' answers as pandas DataFrames."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import pandas as pd

from monitor.api import ALERT_KEYS, Api
from monitor.config import load
from monitor.history.report import Columns
from monitor.metrics import KEYS
from monitor.store.database import Store

_REPORT_COLUMNS = ("source", "model", "window", "start", "end", *KEYS, "excluded")


class Client:
    """Holds a configuration and its store's connections. Each method takes the options of its command by name."""

    def __init__(self, config: str | Path) -> None:
        settings = load(Path(config))
        self._api = Api(settings, Store(settings.store))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._api.store.engine.dispose()

    def report(self, **options: Any) -> pd.DataFrame:
        return _frame(self._api.report(**_as_typed(options)), _REPORT_COLUMNS)

    def history(self, **options: Any) -> pd.DataFrame:
        columns: Columns = {}
        for batch in self._api.batches(self._api.history(**_as_typed(options))):
            for key, values in batch.items():
                columns.setdefault(key, []).extend(values)
        return _frame(columns, _REPORT_COLUMNS)

    def alerts(self, **options: Any) -> pd.DataFrame:
        return _frame(self._api.alerts(**_as_typed(options)), ALERT_KEYS)

    def backtest(self, **options: Any) -> pd.DataFrame:
        return _frame(self._api.backtest(**_as_typed(options)).alerts, ALERT_KEYS)

    def compare(self, *models: str | Iterable[str], **options: Any) -> pd.DataFrame:
        return _frame(self._api.compare([name for given in models for name in _listed(given)], **_as_typed(options)))

    def explain(self, model: str, **options: Any) -> dict[str, Any]:
        """The JSON's one object, with each of its tables as a DataFrame."""
        found = self._api.explain(model, **_as_typed(options))
        return {key: _frame(own) if isinstance(own, list) and key != "notes" else own for key, own in found.items()}

    def rank(self, model: str, **options: Any) -> pd.DataFrame:
        return _frame(self._api.rank(model, **_as_typed(options)))


def _as_typed(options: dict[str, Any]) -> dict[str, Any]:
    """As a command would get them: a datetime as text, and one model as a list of one."""
    readers: dict[str, Any] = {"at": str, "model": _listed}
    return {
        key: readers[key](value) if key in readers else value for key, value in options.items() if value is not None
    }


def _listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _frame(rows: Iterable[Mapping[str, Any]] | Columns, columns_if_empty: Iterable[str] = ()) -> pd.DataFrame:
    frame = pd.DataFrame(rows if isinstance(rows, dict) else list(rows))
    if frame.empty:
        return pd.DataFrame(columns=list(columns_if_empty))
    return frame.astype({key: float for key in KEYS if key in frame and frame[key].isna().all()})
