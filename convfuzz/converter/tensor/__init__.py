"""Dtypes, symbolic sizes, and the helpers that several op families share."""
