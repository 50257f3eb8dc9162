"""Parallel execution of work items, with checkpoints for crash recovery."""
