"""The confusion-graph method: pure functions over flips and predictions."""
