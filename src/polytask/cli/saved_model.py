"""Holds what the commands that open a saved model share. Torch is imported late, so that `--help` is quick."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from polytask.cli.parser import Parser
from polytask.core.errors import PolytaskError

if TYPE_CHECKING:
    from polytask.predictor import Predictor

DEVICE = "cpu, cuda or cuda:N; by default a GPU if there is one"
READING = "how to read the file, as in training: data.encoding=gbk data.decimal=, data.date_order=dmy data.csv.skip=2"


def model_parser(command: str, description: str, reads_files: bool = True) -> Parser:
    parser = Parser(f"polytask {command}", description=description)
    parser.add_argument("run_dir", metavar="RUN_DIR", help="the folder that training printed")
    if reads_files:
        parser.add_argument("files", metavar="FILE", nargs="+", help=f"a file, glob or folder; then {READING}")
        parser.add_argument("--device", default="auto", help=DEVICE)
    else:
        parser.set_defaults(device="cpu")
    parser.add_argument("--plugin", action="append", default=[], metavar="MODULE", help="import your components")
    return parser


def table_parser(command: str, description: str) -> Parser:
    """Returns the parser of a command that writes a table about the rows of a file."""
    parser = model_parser(command, description)
    parser.add_argument("-o", "--output", type=output_path, required=True, help="a .csv, .tsv, .jsonl or .parquet file")
    parser.add_argument(
        "--keep", action="extend", nargs="+", default=[], metavar="COLUMN", help="columns to copy through"
    )
    return parser


def files_keep_and_reading(options: argparse.Namespace) -> tuple[list[str], list[str], dict[str, Any]]:
    """Sorts what a `table_parser` parsed. Reading options may also follow the columns of --keep."""
    files, reading = files_and_reading_options([*options.files, *filter(is_reading_option, options.keep)])
    refuse_overwriting(files, options.output)
    return files, [word for word in options.keep if not is_reading_option(word)], reading


def refuse_overwriting(files: Sequence[str], output: Path) -> None:
    from polytask.tables.io.loading import files_at

    if any(path.resolve() == output.resolve() for file in files for path in files_at(Path(file).expanduser())):
        raise PolytaskError(f"{output} is the input, and would be overwritten. Choose another with -o.")


def output_path(text: str) -> Path:
    """Expands the ~ of --output=~/file, which the shell leaves."""
    return Path(text).expanduser()


def load_model(options: argparse.Namespace) -> "Predictor":
    from polytask.core.registry import import_plugins
    from polytask.predictor import load

    import_plugins(options.plugin)
    return load(options.run_dir, options.device)


def is_reading_option(word: str) -> bool:
    return word.startswith("data.") and "=" in word and not Path(word).exists()


def files_and_reading_options(words: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """Separates the files from the reading options. Those keep their names from training, which the messages use."""
    from polytask.config.overrides import plain_value

    reading: dict[str, Any] = {}
    for word in filter(is_reading_option, words):
        key, _, value = word.removeprefix("data.").partition("=")
        if key.startswith("csv."):
            reading.setdefault("csv", {})[key.removeprefix("csv.")] = plain_value(value)
        else:
            reading[key] = plain_value(value)
    files = [word for word in words if not is_reading_option(word)]
    if not files:
        raise PolytaskError("Name the file to read, after the run folder.")
    return files, reading
