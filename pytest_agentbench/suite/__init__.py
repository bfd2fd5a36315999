"""The typed model of a suite, and the readers of its files."""
