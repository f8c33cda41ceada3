"""`polytask explain` writes what each column contributes to each prediction."""

from collections.abc import Sequence

from polytask.cli.saved_model import files_keep_and_reading, load_model, table_parser
from polytask.core.errors import count

DESCRIPTION = (
    "Write what each input column contributes to each row's predictions: a row for each row and output. With "
    "_baseline, the contributions sum to the prediction, in log-odds for a class and in the label's units for a number."
)


def main(arguments: Sequence[str]) -> None:
    options = table_parser("explain", DESCRIPTION).parse_intermixed_args(arguments)
    from polytask.predictor.explaining import explain_chunks
    from polytask.tables.io.writing import write_table

    files, keep, reading = files_keep_and_reading(options)
    rows = write_table(explain_chunks(load_model(options), files, keep, reading), options.output)
    print(f"Wrote {count(rows, 'row')} to {options.output}, one for each row and output")
