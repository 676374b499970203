"""YAML in, validated and frozen settings out."""

from monitor.config.file import load, validate
from monitor.config.rules import Period, Rule
from monitor.config.settings import Settings, SourceSettings, Table
from monitor.config.values import Column

__all__ = ["Column", "Period", "Rule", "Settings", "SourceSettings", "Table", "load", "validate"]
