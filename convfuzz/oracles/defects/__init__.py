"""Known defects of the oracles, one family of ops to a file, and results on a knife's edge."""
