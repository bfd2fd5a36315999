"""Conditions on the results: their language, and how they are answered. Only answering needs numpy."""
