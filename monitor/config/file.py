"""From a YAML file to settings, with errors that name the place and quote no credential."""

import os
import re
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from monitor.base.errors import ConfigError, did_you_mean
from monitor.config.settings import Settings
from monitor.config.values import InvalidKey

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 1_000_000, 200_000, 20
_VARIABLE = re.compile(r"\$(\$?)\{(\w+)\}")
_MESSAGES = {
    "missing": "is required",
    "model_type": "must be a mapping of keys to values",
    "dict_type": "must be a mapping of keys to values",
    "tuple_type": "must be a list",
    "string_type": "must be a single value",
    "too_short": "must not be empty",
}


def load(path: Path) -> Settings:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path}: is larger than the limit of {MAX_BYTES:,} bytes")
        content = path.read_bytes()
    except FileNotFoundError:
        raise ConfigError(f"{path}: no such file. Write one with `model-monitor init`, or name it with -c") from None
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    return validate(_parse(content, str(path)), path)


def validate(data: Any, path: Path) -> Settings:
    """Settings from plain data, as if it stood in the file at `path`."""
    try:
        settings = Settings.model_validate(data, context={"directory": path.absolute().parent})
    except ValidationError as error:
        faults = error.errors(include_input=False)
        # A list whose only item is wrong is also reported as too short.
        faults = [fault for fault in faults if fault["type"] != "too_short"] or faults
        raise ConfigError("\n".join(f"{path}: {_describe(fault, data)}" for fault in faults[:10])) from None
    settings.name_places(str(path))
    return settings


def _describe(fault: Any, data: Any) -> str:
    steps = [step for step in fault["loc"] if not str(step).startswith(("<", "["))]
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, InvalidKey):
        place += f".{cause.path}"
    message = str(cause) if cause else _MESSAGES.get(fault["type"], fault["msg"].replace("Input should", "must"))
    if found := re.match(r"\.sources\[(\d+)\]\.alerts\[(\d+)\]", place):
        rule = data["sources"][int(found[1])]["alerts"][int(found[2])]
        place += f' (rule "{rule["name"]}")' if isinstance(rule, dict) and "name" in rule else ""
    return f"{place.lstrip('.')}: {message}" if place else message


def _parse(content: bytes, file: str) -> Any:
    """Every scalar stays text until its key is known, so that `024` and `no` can be names."""
    values = count()

    def build(node: yaml.Node, place: str, depth: int) -> Any:
        if depth > MAX_DEPTH or next(values) > MAX_VALUES:
            raise ConfigError(f"{file}: is past the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else _substitute(node.value, f"{file}: {place.lstrip('.')}")
        if isinstance(node, yaml.SequenceNode):
            return [build(item, f"{place}[{position}]", depth + 1) for position, item in enumerate(node.value)]
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            where = f"{file}: line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode) or key.value in own:
                raise ConfigError(f"{where}: {place.lstrip('.') or 'the file'} has a repeated or malformed key")
            built = build(value, f"{place}.{key.value}", depth + 1)
            if key.tag.endswith(":merge"):
                for base in built if isinstance(built, list) else [built]:
                    if not isinstance(base, dict):
                        raise ConfigError(f"{where}: << needs a mapping")
                    inherited = base | inherited
            else:
                own[key.value] = built
        return inherited | own

    try:
        root = yaml.compose(content, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:  # its own text would quote the line, and so a password
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        is_in_brackets = b"${" in content and "flow" in str(error.context)
        hint = ' Inside [ ] or { }, put "${VAR}" in quotes.' if is_in_brackets else ""
        raise ConfigError(f"{file}: {line}not valid YAML: {error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{file}: is not text. Save it as UTF-8") from None
    except RecursionError:
        raise ConfigError(f"{file}: is past the limit of {MAX_DEPTH} levels") from None
    return {} if root is None else build(root, "", 0)


def _substitute(text: str, place: str) -> str:
    def value(match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if escaped:
            return match[0][1:]
        if name not in os.environ:
            hint = did_you_mean(name, os.environ)
            raise ConfigError(f"{place}: the variable {name} is not set. {hint if hint.endswith('?') else ''}".strip())
        return os.environ[name]

    return _VARIABLE.sub(value, text)
