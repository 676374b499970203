"""What the daemon serves: gauges, health and the status page."""
