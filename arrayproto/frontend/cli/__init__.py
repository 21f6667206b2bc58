"""The command line: ``arrayproto run``, ``info`` and ``cache``."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from arrayproto.common import VERSION
from arrayproto.common.errors import BackendUnavailableError
from arrayproto.common.settings import config, setting
from arrayproto.frontend.cli import script


def _parser() -> argparse.ArgumentParser:
    description = "Run NumPy programs as fused kernels."
    parser = argparse.ArgumentParser("arrayproto", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"arrayproto {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True)
    run = commands.add_parser(
        "run",
        help="run an unchanged script, whose arrays are wrapped",
        usage="%(prog)s [options] script.py [arguments ...]",
        allow_abbrev=False,
    )
    run.add_argument("--device", help="auto (the default), or one that `arrayproto info` lists")
    run.add_argument("--profile", action="store_true", help="report where the time went")
    run.add_argument("--trace", metavar="FILE", help="write a trace that Perfetto opens")
    run.add_argument("--log", action="store_true", help="print each event as it happens")
    run.add_argument("script", nargs=argparse.REMAINDER, help="the script, and its own arguments")
    run.set_defaults(refuse=run.error)
    commands.add_parser("info", help="list backends and versions, and how to add what is missing")
    cache = commands.add_parser("cache", help="show or clear the cache of compiled kernels")
    cache.add_argument("action", nargs="?", choices=["show", "clear"], default="show")
    return parser


@contextmanager
def _profiled(options: argparse.Namespace) -> Iterator[None]:
    if not (options.profile or options.trace or options.log):
        yield
        return
    from arrayproto.frontend.profiling import profile

    recording, errors = profile(log=options.log), sys.stderr
    try:
        with recording:
            yield
    finally:
        if options.profile:
            recording.print_stats(file=errors)
        if options.trace:
            recording.export_chrome_trace(options.trace)


def _run(options: argparse.Namespace) -> int:
    arguments = options.script[options.script[:1] == ["--"] :]
    if not arguments:
        options.refuse("name the script to run")
    try:
        config(device=setting("device") if options.device is None else options.device)
    except (BackendUnavailableError, ValueError) as error:
        options.refuse(str(error))
    try:
        with open(arguments[0], "rb") as file:
            source = file.read()
        if options.trace is not None:
            options.trace = script.writable(options.trace, arguments[0])
    except OSError as error:
        options.refuse(f"can't open file {error.filename!r}: {error.strerror}")
    with _profiled(options):
        return script.run(source, arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    """Carry out a command, and return the exit code."""
    options = _parser().parse_args(arguments)
    if options.command == "run":
        return _run(options)
    from arrayproto.frontend.cli import inventory

    try:
        print(inventory.info() if options.command == "info" else inventory.cache(options.action))
    except OSError as error:
        sys.exit(f"arrayproto {options.command}: {error}")
    return 0
