"""Writes suites from what a team has already: an agent's traces, or a repository's history."""
