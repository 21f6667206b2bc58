"""The command line: ``arrayproto run``, ``info`` and ``cache``."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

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
        help="run an unchanged program, whose arrays are wrapped",
        usage="%(prog)s [options] (script.py | folder | -m module | -c code) [arguments ...]",
        allow_abbrev=False,
    )
    run.add_argument("--device", help="auto (the default), or one that `arrayproto info` lists")
    run.add_argument(
        "--include",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="treat an installed package as your own code; this can be repeated",
    )
    run.add_argument("--profile", action="store_true", help="report where the time went")
    run.add_argument("--trace", metavar="FILE", help="write a trace that Perfetto opens")
    run.add_argument("--log", action="store_true", help="print each event as it happens")
    run.add_argument(
        "-m", dest="module", nargs=argparse.REMAINDER, help="run a module or a package"
    )
    run.add_argument("-c", dest="code", nargs=argparse.REMAINDER, help="run the code in a string")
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


def _program(options: argparse.Namespace) -> Callable[[], int]:
    """Return what runs the program. All that follows its name is its own."""
    rest = options.script
    if options.module is None and options.code is None:
        if not (words := rest[rest[:1] == ["--"] :]):
            raise ValueError("name the script to run")
        return partial(script.file_program(words[0]), words[1:])
    is_module = options.module is not None
    if not (words := (options.module if is_module else options.code) + rest):
        raise ValueError("name the module after -m" if is_module else "give the code after -c")
    return partial(script.run_module if is_module else script.run_command, words[0], words[1:])


def _run(options: argparse.Namespace) -> int:
    try:
        program = _program(options)
        config(device=setting("device") if options.device is None else options.device)
        for package in options.include:
            script.include(package)
        if options.trace is not None:
            options.trace = script.writable(options.trace)
    except (BackendUnavailableError, ValueError) as error:
        options.refuse(str(error))
    except OSError as error:
        options.refuse(f"can't open file {error.filename!r}: {error.strerror}")
    with _profiled(options):
        return program()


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
