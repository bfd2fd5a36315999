"""What is done once for a run, before any cell: tasks and arms are copied, fingerprinted and set up."""
