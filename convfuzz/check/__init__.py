"""Compares a user's own model, and finds the first node at which a mismatch begins."""
