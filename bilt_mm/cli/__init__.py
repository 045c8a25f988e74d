"""The ``bilt-mm`` command. Each subcommand is a module with ``add_arguments`` and ``run``."""

import argparse
import io
import logging
import os
import sys
from collections.abc import Sequence

from bilt_mm.cli import (
    benchmark,
    calibrate,
    compare,
    compare_fallbacks,
    demo,
    export,
    init,
    predict,
    test,
    train,
    tree,
)
from bilt_mm.errors import InputError
from bilt_mm.version import __version__

COMMANDS = {
    "demo": demo,
    "tree": tree,
    "init": init,
    "train": train,
    "test": test,
    "calibrate": calibrate,
    "predict": predict,
    "export": export,
    "compare": compare,
    "compare-fallbacks": compare_fallbacks,
    "benchmark": benchmark,
}
# What a shell reports for a program that SIGPIPE ended.
_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status: 1 for bad input, 2 for bad arguments."""
    parser = argparse.ArgumentParser(prog="bilt-mm", description="Label trees for MMPretrain classifiers.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(subparsers.add_parser(name, help=module.__doc__, description=module.__doc__))
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Class names may hold letters that the output's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    # On a full disk, every line that cannot be logged would print a traceback.
    logging.raiseExceptions = False
    try:
        status = COMMANDS[args.command].run(args) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # as under `| head`
        # Python flushes the output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (InputError, OSError) as error:
        # The system's own errors name their cause and their file, as that of a full disk does.
        if not (isinstance(error, InputError | FileNotFoundError) or error.errno):
            raise
        print(f"bilt-mm {args.command}: error: {error}", file=sys.stderr)
        return 1
