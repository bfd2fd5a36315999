"""What runs inside the jail of a check. It imports nothing of ours, and must run on an older Python."""
