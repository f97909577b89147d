"""What the spec leaves undefined. No recipe draws it, and no verdict blames a target for it."""
