"""`polytask predict`, `evaluate`, `adapt` and `export`: the commands that open a trained model."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from polytask.core.errors import PolytaskError, count, listing

if TYPE_CHECKING:
    from polytask.predictor import Predictor

READING = "how to read the file, as in training: data.encoding=gbk data.decimal=, data.date_order=dmy data.csv.skip=2"


def _path(text: str) -> Path:
    """The shell leaves the ~ of --output=~/file."""
    return Path(text).expanduser()


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, reads: bool = True) -> None:
        super().__init__(f"polytask {command}", description=description)
        self.add_argument("run_dir", metavar="RUN_DIR", help="the folder that training printed")
        if reads:
            self.add_argument("files", metavar="FILE", nargs="+", help=f"a file, glob or folder; then {READING}")
            self.add_argument("--device", default="auto", help="cpu, cuda or cuda:N; by default a GPU if there is one")
        else:
            self.set_defaults(device="cpu")
        self.add_argument("--plugin", action="append", default=[], metavar="MODULE", help="import your components")

    def error(self, message: str) -> NoReturn:
        raise PolytaskError(f"{message}. See `{self.prog} --help`.")


def predict(arguments: Sequence[str]) -> None:
    parser = Parser("predict", "Write one row of predictions for each row of a table.")
    parser.add_argument("-o", "--output", type=_path, required=True, help="a .csv, .tsv, .jsonl or .parquet file")
    parser.add_argument(
        "--keep", action="extend", nargs="+", default=[], metavar="COLUMN", help="columns to copy through"
    )
    options = parser.parse_intermixed_args(arguments)
    from polytask.data.io.writing import write_table
    from polytask.predictor.predictor import predict_chunks

    files, reading = _files_and_reading([*options.files, *filter(_is_setting, options.keep)])
    if any(Path(file).expanduser().resolve() == options.output.resolve() for file in files):
        raise PolytaskError(f"{options.output} is the input, and would be overwritten. Choose another with -o.")
    keep = [word for word in options.keep if not _is_setting(word)]
    rows = write_table(predict_chunks(_load(options), files, keep, reading), options.output)
    print(f"Wrote {count(rows, 'row')} to {options.output}")


def evaluate(arguments: Sequence[str]) -> None:
    parser = Parser("evaluate", "Score a model on a table that has labels.")
    parser.add_argument("-o", "--output", type=_path, help="also write all the metrics to this JSON file")
    parser.add_argument("--task", action="append", default=[], help="the task that this file's labels are for")
    options = parser.parse_intermixed_args(arguments)
    from rich.console import Console

    from polytask.core.files import write_json
    from polytask.run.display import show_scores

    if options.output and options.output.suffix.lower() != ".json":
        raise PolytaskError(f"The metrics are JSON, so name a .json file, not {options.output}.")
    files, reading = _files_and_reading(options.files)
    metrics = _load(options).evaluate(files, tasks=options.task, **reading)
    show_scores(Console(), "task", metrics["tasks"], metrics["summary"])
    if options.output:
        write_json(options.output, metrics)


def adapt(arguments: Sequence[str]) -> None:
    parser = Parser("adapt", "Fit a new task from a few labelled rows, starting from a meta-learned model.")
    parser.add_argument(
        "-o", "--output", type=_path, required=True, metavar="NEW_RUN_DIR", help="where the new model goes"
    )
    options = parser.parse_intermixed_args(arguments)
    if (options.output / "model").exists():
        raise PolytaskError(
            f"{options.output} already holds a model, which is never overwritten. Choose another with -o."
        )
    files, reading = _files_and_reading(options.files)
    _load(options).adapt(files, **reading).save(options.output)
    print(f"Wrote the adapted model to {options.output}")


def export(arguments: Sequence[str]) -> None:
    parser = Parser("export", "Write a model as ONNX, with what prepares raw rows for it.", reads=False)
    parser.add_argument("-o", "--output", type=_path, default=Path("model.onnx"), help="default: model.onnx")
    options = parser.parse_args(arguments)
    print(f"Wrote {listing(_load(options).export(options.output))}")


def _load(options: argparse.Namespace) -> "Predictor":
    from polytask.core.registry import import_plugins
    from polytask.predictor import load

    import_plugins(options.plugin)
    return load(options.run_dir, options.device)


def _is_setting(word: str) -> bool:
    return word.startswith("data.") and "=" in word and not Path(word).exists()


def _files_and_reading(words: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """The reading options keep the names that they have in training, since the messages use those."""
    from polytask.config.overrides import plain_value

    reading: dict[str, Any] = {}
    for word in filter(_is_setting, words):
        key, _, value = word.removeprefix("data.").partition("=")
        if key.startswith("csv."):
            reading.setdefault("csv", {})[key.removeprefix("csv.")] = plain_value(value)
        else:
            reading[key] = plain_value(value)
    if not (files := [word for word in words if not _is_setting(word)]):
        raise PolytaskError("Name the file to read, after the run folder.")
    return files, reading
