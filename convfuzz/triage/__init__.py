"""From a failing case to a finding: shrinking, naming, merging and the baseline."""
