"""One cell's life: environment, agent, stored work, checks, outcome."""
