"""Metrics, confidence intervals and comparisons, computed from held-out predictions."""
