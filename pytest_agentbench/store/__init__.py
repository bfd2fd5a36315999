"""The journal, the ledger and a run's folder."""
