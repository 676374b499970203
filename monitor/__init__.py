"""Rolling error metrics and alerts for deployed regression and forecast models."""

__version__ = "0.1.0"
