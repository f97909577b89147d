"""From a failing case to a finding: shrinking, contrast, locating, naming and grouping."""
