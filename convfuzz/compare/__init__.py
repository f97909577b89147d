"""Tolerances and differences between results. Pure NumPy."""
