"""The `polytask` command. Nothing heavy is imported until a command needs it."""

import importlib
import io
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from polytask.core.errors import PolytaskError, plain_warnings, suggest

COMMANDS = {
    "train": "train",
    "compare": "compare",
    "predict": "use",
    "evaluate": "use",
    "adapt": "use",
    "export": "use",
}
USAGE = """polytask: multi-task learning on tables

  polytask train model=ple data=census
  polytask train data=table data.path=my.csv data.targets=[clicked,spend]
  polytask compare data=census models=[shared_bottom,mmoe,ple] seeds=5
  polytask predict RUN_DIR new.csv -o predictions.csv [--keep id]
  polytask evaluate RUN_DIR labelled.csv
  polytask adapt RUN_DIR few_rows.csv -o NEW_RUN_DIR
  polytask export RUN_DIR -o model.onnx

`polytask COMMAND --help` lists a command's options."""


def main(argv: Sequence[str] | None = None) -> None:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(version("polytask") if command == "--version" else USAGE)
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show must not end a run
    try:
        with plain_warnings():
            if command not in COMMANDS:
                raise PolytaskError(f"Unknown command {command!r}. {suggest(command, COMMANDS)}")
            getattr(importlib.import_module(f"{__name__}.{COMMANDS[command]}"), command)(arguments)
    except PolytaskError as error:
        fail(error)
    except KeyboardInterrupt:
        sys.exit(130)


def fail(error: PolytaskError) -> NoReturn:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(2)
