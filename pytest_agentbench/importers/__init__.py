"""Reads what other tools wrote: their logs, tables of results, and people's labels."""
