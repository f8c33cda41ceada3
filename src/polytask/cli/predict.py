"""`polytask predict`."""

from collections.abc import Sequence
from pathlib import Path

from polytask.cli.saved_model import files_and_reading_options, is_reading_option, load_model, model_parser, output_path
from polytask.core.errors import PolytaskError, count


def main(arguments: Sequence[str]) -> None:
    parser = model_parser("predict", "Write one row of predictions for each row of a table.")
    parser.add_argument("-o", "--output", type=output_path, required=True, help="a .csv, .tsv, .jsonl or .parquet file")
    parser.add_argument(
        "--keep", action="extend", nargs="+", default=[], metavar="COLUMN", help="columns to copy through"
    )
    parser.add_argument(
        "--coverage",
        type=float,
        metavar="SHARE",
        help="add an interval for each number that holds this share, such as 0.9",
    )
    options = parser.parse_intermixed_args(arguments)
    from polytask.data.io.writing import write_table
    from polytask.predictor.predictor import predict_chunks

    files, reading = files_and_reading_options([*options.files, *filter(is_reading_option, options.keep)])
    if any(Path(file).expanduser().resolve() == options.output.resolve() for file in files):
        raise PolytaskError(f"{options.output} is the input, and would be overwritten. Choose another with -o.")
    keep = [word for word in options.keep if not is_reading_option(word)]
    chunks = predict_chunks(load_model(options), files, keep, reading, options.coverage)
    rows = write_table(chunks, options.output)
    print(f"Wrote {count(rows, 'row')} to {options.output}")
