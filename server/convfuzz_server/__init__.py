"""The package that the dashboard will live in. It has no public names yet."""
