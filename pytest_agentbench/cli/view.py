"""`agentbench view`: the runs in a browser."""

from __future__ import annotations

import argparse
import sys
from contextlib import suppress
from pathlib import Path

from pytest_agentbench.cli.runs import add_folder
from pytest_agentbench.errors import UserError
from pytest_agentbench.viewer.address import address_of
from pytest_agentbench.viewer.server import Viewer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder(parser)
    parser.add_argument(
        "--port", type=int, metavar="N", help="on 127.0.0.1; default: the same for each start on this folder"
    )


def run(options: argparse.Namespace) -> int:
    with _listening(options.folder, options.port) as viewer, suppress(KeyboardInterrupt):
        print(f"The runs are at {viewer.url} until you press Ctrl-C.", flush=True)
        viewer.serve_forever()
    return 0


def _listening(folder: Path, port: int | None) -> Viewer:
    if port is not None and not 0 <= port <= 65535:
        raise UserError(f"--port={port}: give a number from 1 to 65535.")
    usual, secret = address_of(folder)
    try:
        return Viewer(folder, usual if port is None else port, secret)
    except OSError as error:
        if port is not None:
            raise UserError(f"--port={port}: {error.strerror}. Give another, or leave --port out.") from None
    print(
        f"The usual port, {usual}, is taken. Links that you copy now will not work after a restart.",
        file=sys.stderr,
    )
    return Viewer(folder, 0, secret)
