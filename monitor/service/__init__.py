"""The running monitor: its cycle, the daemon and `run --once`."""
