"""YAML in, validated and frozen settings out."""

from monitor.config.alerts import Period
from monitor.config.file import load, validate
from monitor.config.rules import Rule
from monitor.config.settings import Settings
from monitor.config.source import SourceSettings
from monitor.config.tables import Table
from monitor.config.values import Column

__all__ = ["Column", "Period", "Rule", "Settings", "SourceSettings", "Table", "load", "validate"]
