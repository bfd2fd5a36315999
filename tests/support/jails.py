"""The kinds of jail that one shared set of tests must pass in."""

import psutil

from tests.support.needs import need_program

ISOLATED = ["bubblewrap"]
ALL = [*ISOLATED, "none"]


def jail_keys(kind):
    """A suite's `jail` for this kind."""
    if kind == "bubblewrap":
        need_program("bwrap")
    return {"kind": kind}


def processes_with(word):
    found = psutil.process_iter(["cmdline", "status"])
    return [p for p in found if word in " ".join(p.info["cmdline"] or ()) and p.info["status"] != "zombie"]
