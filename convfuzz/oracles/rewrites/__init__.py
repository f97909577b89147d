"""A model in another form, for an oracle to run."""
