"""One protocol, and one file for each way to meet it."""
