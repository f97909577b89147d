"""How any model is sized, stored, named and called."""
