"""The `inputs` alert: the newest predictions or features are unlike the model's own past. See docs/inputs.md."""
