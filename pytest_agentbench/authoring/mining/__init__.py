"""Tasks from a repository's history. `miner.py` tells the steps for one commit from top to bottom."""
