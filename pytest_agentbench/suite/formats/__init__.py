"""Readers of other tools' tasks. Each turns a dataset into drafts in the keys of `task.yaml`."""
