"""One cell's life: workspace, agent, freeze, checks, outcome."""
