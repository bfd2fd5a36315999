"""Benchmark AI agents with pytest."""
