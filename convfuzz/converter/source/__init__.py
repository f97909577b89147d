"""Writes a model as a Python package that needs only Paddle and NumPy."""
