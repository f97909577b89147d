"""Whole cases: from a seed or a given model, and for each kind of test."""
