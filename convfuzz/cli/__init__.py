"""The command line, one file to a command. Heavy imports wait until a command runs."""
