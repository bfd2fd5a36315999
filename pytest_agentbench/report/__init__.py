"""From results to findings and gates, then one writer for each format."""
