"""Traces any Paddle layer into an export."""
