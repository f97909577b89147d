"""Loads a model, refuses what is invalid or too large, and rewrites it for lowering."""
