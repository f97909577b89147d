"""What is kept in the output folder: a SQLite database and one folder for each finding."""
