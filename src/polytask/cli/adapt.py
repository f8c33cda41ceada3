"""`polytask adapt` fits a new task from a few rows."""

from collections.abc import Sequence

from polytask.cli.saved_model import files_and_reading_options, load_model, model_parser, output_path
from polytask.core.errors import PolytaskError


def main(arguments: Sequence[str]) -> None:
    parser = model_parser("adapt", "Fit a new task from a few labelled rows, starting from a meta-learned model.")
    parser.add_argument(
        "-o", "--output", type=output_path, required=True, metavar="NEW_RUN_DIR", help="where the new model goes"
    )
    options = parser.parse_intermixed_args(arguments)
    if (options.output / "model").exists():
        raise PolytaskError(
            f"{options.output} already holds a model, which is never overwritten. Choose another with -o."
        )
    files, reading = files_and_reading_options(options.files)
    load_model(options).adapt(files, **reading).save(options.output)
    print(f"Wrote the adapted model to {options.output}")
