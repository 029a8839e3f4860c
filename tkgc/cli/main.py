"""The `tkgc` command. Heavy libraries load inside the commands, so that help and listings are instant."""

import atexit
import gc
import io
import logging
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from importlib.metadata import version

from tkgc.cli import bench, data, listing, prediction, runs
from tkgc.errors import TkgcError, is_out_of_memory
from tkgc.log import log
from tkgc.memory import configure_allocator

_EXIT_INTERRUPTED = 130


def create_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="tkgc", description="Temporal knowledge graph completion.")
    parser.add_argument("--version", action="version", version=version("tkgc"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (runs, prediction, data, bench, listing):
        module.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` with the log on standard error, and return its exit code."""
    arguments = create_parser().parse_args(argv)
    handler = logging.StreamHandler()
    previous_level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        return _run_command(arguments)
    finally:
        log.removeHandler(handler)
        log.setLevel(previous_level)


def _run_command(arguments: Namespace) -> int:
    """Run the command, and print one line for an error that the user can correct."""
    resume_hint = getattr(arguments, "after_interrupt", "")
    try:
        arguments.command(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`; the flush at exit must not fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (TkgcError, OSError) as error:
        print(f"tkgc: {error}", file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        print(f"tkgc: out of memory{resume_hint}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"tkgc: interrupted{resume_hint}", file=sys.stderr)
        return _EXIT_INTERRUPTED
    return 0


def _skip_final_collection() -> None:
    # Triton, which PyG imports, would report its uncollected objects as leaks.
    if "triton" not in sys.modules:
        gc.freeze()


def program() -> int:
    """Make the process-wide changes that a library call may not make, then run `main`."""
    configure_allocator()
    # Skips the garbage collection of torch's modules at exit, which takes a sixth of a short command.
    atexit.register(_skip_final_collection)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a pipe on Windows defaults to a code page that lacks most letters
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    return main()
