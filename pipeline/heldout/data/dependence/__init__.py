"""Detecting dependent rows. It ignores the input selection, so that configurations with other inputs stay paired."""
