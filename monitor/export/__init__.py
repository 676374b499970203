"""What a cycle leaves for Prometheus and the pages."""
