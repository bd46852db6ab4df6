"""A study's folder: the journal, and the tables and results that are read from it."""
