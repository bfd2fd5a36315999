"""From a run's results to findings, comparisons and gates."""
