"""Runs under pytest-xdist: its workers, on this machine or others, all report to one controller."""
