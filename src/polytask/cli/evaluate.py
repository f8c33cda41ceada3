"""`polytask evaluate` scores a model on labelled rows."""

from collections.abc import Sequence

from polytask.cli.saved_model import (
    files_and_reading_options,
    load_model,
    model_parser,
    output_path,
    refuse_overwriting,
)
from polytask.core.errors import PolytaskError


def main(arguments: Sequence[str]) -> None:
    parser = model_parser("evaluate", "Score a model on a table that has labels.")
    parser.add_argument("-o", "--output", type=output_path, help="also write all the metrics to this JSON file")
    parser.add_argument("--task", action="append", default=[], help="the task that this file's labels are for")
    options = parser.parse_intermixed_args(arguments)
    from rich.console import Console

    from polytask.core.files import write_json
    from polytask.metrics.table import ScoreTable
    from polytask.run.display import show_rank_score, show_scores

    if options.output and options.output.suffix.lower() != ".json":
        raise PolytaskError(f"The metrics are JSON, so name a .json file, not {options.output}.")
    files, reading = files_and_reading_options(options.files)
    if options.output:
        refuse_overwriting(files, options.output)
    model = load_model(options)
    metrics = model.evaluate(files, tasks=options.task, **reading)
    show_scores(Console(), "task", ScoreTable(metrics))
    if model.combine:
        show_rank_score(Console(), model.combine, metrics["rank_score"])
    if options.output:
        write_json(options.output, metrics)
