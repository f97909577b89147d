"""Runs targets and oracles in sandboxes, and reaches a verdict on each case."""
