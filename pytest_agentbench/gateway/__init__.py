"""The only way from a cell to a model: it meters, caps and traces every request."""
