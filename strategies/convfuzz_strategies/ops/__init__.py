"""Recipes, one family of ops to a file. Every module here is imported when recipes are listed."""
