"""Compares a target's results with the oracles', with one file for each kind of test."""
