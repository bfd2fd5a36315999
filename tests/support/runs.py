"""Reads what a run recorded beyond its reports."""

import json

from pytest_agentbench import read_results


def cells_of(run):
    """By `task[arm-trial]`, each with its outcome and its rows of the ledger."""
    return {str(cell.key): cell for cell in read_results(run.folder).cells}


def without_waits(metrics):
    """A loaded machine can hold any request long enough to count as a wait."""
    return {name: value for name, value in metrics.items() if name != "waited_seconds"}


def rows_of(run):
    return [row for cell in cells_of(run).values() for row in cell.requests]


def transcript_of(run, name):
    folder = read_results(run.folder).evidence(cells_of(run)[name])
    return [json.loads(line) for line in (folder / "transcript.jsonl").read_text().split("\n") if line]
