"""The server behind `agentbench view`."""
