"""The JSON API, a file for each kind of thing; the pages, and their forms."""
