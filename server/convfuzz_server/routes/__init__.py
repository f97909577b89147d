"""The JSON API, its event streams, the pages, and what their forms and buttons call."""
