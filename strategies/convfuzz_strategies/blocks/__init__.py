"""Blocks: the nodes that exporters write for one layer, and their near misses."""
