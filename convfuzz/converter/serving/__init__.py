"""Passes over a traced program, which make it right and fast under Paddle Inference's defaults."""
