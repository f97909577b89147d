"""Runs a prepared graph's nodes, eagerly or into the program that is being exported."""
