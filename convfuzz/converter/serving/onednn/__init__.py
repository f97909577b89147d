"""What Paddle Inference gets wrong, or does slowly, when it gives ops to oneDNN."""
