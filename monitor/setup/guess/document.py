"""A configuration as commented YAML, in which every name stays text."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from monitor.setup.guess.draft import Draft
from monitor.setup.guess.origin import FromEnvironment

COMMENTS = {
    "predictions.key": "identifies the thing predicted",
    "predictions.time": "places a pair in a window",
    "predictions.value": "the prediction",
    "predictions.model": "each value is a model of its own",
    "predictions.models": "each column is a model's prediction",
    "predictions.quantile_level": "a row for each quantile; the median is the prediction",
    "predictions.features": "`inputs` warns when these change",
    "actuals.aggregate": "the rows of a key add up; a time in it stands for its bucket",
    "actuals.missing": "the actual of a key without a row",
    "forecast": "gives rmae; add a `season` for MASE",
    "predictions.version": "gives the breakdown `version`",
    "predictions.issued": "when it was predicted; gives the breakdown `horizon`",
    "predictions.arrived": "must grow whenever a row is written",
    "predictions.quantiles": "give pinball loss and interval coverage",
    "actuals.key": "joins to the predictions' key, by position",
    "actuals.time": "places a pair in a window",
    "actuals.value": "what happened",
    "actuals.arrived": "must grow whenever a row is written; of a key's actuals, the last counts",
    "timezone": "of times that carry none, and of days",
    "segments": "metrics are also kept for each value of these",
    "windows": "multiples of the bucket",
}
_COMMENT_COLUMN = 38


def entries(source: Mapping[str, Any], draft: Draft) -> Iterator[tuple[str, str, str]]:
    """Each key's path, its value in YAML, and its comment."""
    comments = COMMENTS | {"bucket": draft.cadence.reason} | draft.reasons
    for key, value in source.items():
        below = value.items() if key in ("predictions", "actuals") else [("", value)]
        for inner, item in below:
            path = f"{key}.{inner}".rstrip(".")
            is_secret = isinstance(item, FromEnvironment)
            comment = "from the environment, as it holds a password" if is_secret else comments.get(path, "")
            yield path, _flow(item), comment


def write_document(source: Mapping[str, Any], draft: Draft, store: str) -> str:
    lines = [
        "# Written by `model-monitor init`, which guessed the columns. `model-monitor check` shows their pairs.",
        "# docs/configuration.md describes every key.",
        _line(f"store: {_flow(store)}", "the monitor's own history; or a PostgreSQL URL"),
        _line("listen: 127.0.0.1:8900", "the status page and /metrics"),
        _line("interval: 1m", "between looks at the source"),
        "sources:",
    ]
    section = ""
    for path, value, comment in entries(source, draft):
        table, _, key = path.rpartition(".")
        if table and table != section:
            lines.append(f"    {table}:")
        section = table
        lines.append(_line(f"{'  - ' if path == 'name' else ' ' * (6 if table else 4)}{key}: {value}", comment))
    if draft.is_series and draft.cadence.season and "forecast" not in source:
        lines.append(_line(f"    # forecast: {{season: {draft.cadence.season}}}", "gives MASE"))
    shortest, *_, longest = draft.cadence.windows
    lines += [
        "    # Alerts on drift, stale models and a source that is down are built in. To add your own:",
        "    # alerts:",
        f"    #   - {{name: worse_than_usual, metric: mae, window: {shortest}, rises: 25%, baseline: {longest}}}",
        _line('# notify: ["${SLACK_URL}"]', "Apprise URLs, for teams without Alertmanager"),
    ]
    return "\n".join(lines) + "\n"


def _line(text: str, comment: str) -> str:
    return f"{text:<{_COMMENT_COLUMN}}  # {comment}" if comment else text


def _flow(value: Any) -> str:
    """As YAML on one line."""
    if isinstance(value, FromEnvironment):
        return f"${{{value.variable}}}"
    if isinstance(value, int):
        return str(value)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    text = re.sub(r"\$\{\w+\}", lambda variable: "$" + variable[0], value)
    if re.fullmatch(r"[\w/][\w./:@=-]*(?<!:)", text, re.ASCII) and yaml.safe_load(f"[{text}]") == [text]:
        return text
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=1e9).strip()
