"""Code that runs only as a copy, inside a written package."""
