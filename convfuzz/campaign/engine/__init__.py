"""Work units, their schedule, and the session that accounts for every failing case."""
