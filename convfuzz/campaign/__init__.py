"""Plans work units, has workers run them, and gathers their results."""
