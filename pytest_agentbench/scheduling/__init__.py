"""Chooses a suite's next cells from its results so far. `protocol.py` says what a policy is."""
