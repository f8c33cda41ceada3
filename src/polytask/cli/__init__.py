"""Runs the `polytask` command. Nothing heavy is imported until a command needs it."""

import gc
import importlib
import io
import sys
from collections.abc import Sequence
from importlib.metadata import version
from types import ModuleType
from typing import NoReturn

from polytask.cli.usage import COMPARE, OVERVIEW, train_usage
from polytask.core.errors import PolytaskError, plain_warnings, suggest

# Each is a module here, with a `main`.
COMMANDS = ("train", "compare", "predict", "explain", "evaluate", "adapt", "export", "serve", "history")


def main(argv: Sequence[str] | None = None) -> None:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(version("polytask") if command == "--version" else OVERVIEW)
        return
    if command in ("train", "compare") and {"-h", "--help"} & set(arguments):
        print(train_usage() if command == "train" else COMPARE)
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show must not end a run
    try:
        with plain_warnings():
            if command not in COMMANDS:
                raise PolytaskError(f"Unknown command {command!r}. {suggest(command, COMMANDS)}")
            _imported(f"{__name__}.{command}").main(arguments)
    except PolytaskError as error:
        fail(error)
    except KeyboardInterrupt:
        sys.exit(130)


def _imported(module: str) -> ModuleType:
    """Imports without the garbage collector, which would spend a second on the lasting objects that libraries make."""
    if module in sys.modules or not gc.isenabled():
        return importlib.import_module(module)
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def fail(error: PolytaskError) -> NoReturn:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(2)
