"""`polytask predict` writes a model's predictions for a table."""

from collections.abc import Sequence

from polytask.cli.saved_model import files_keep_and_reading, load_model, table_parser
from polytask.core.errors import count


def main(arguments: Sequence[str]) -> None:
    parser = table_parser("predict", "Write one row of predictions for each row of a table.")
    parser.add_argument(
        "--coverage",
        type=float,
        metavar="SHARE",
        help="add an interval for each number that holds this share, such as 0.9",
    )
    parser.add_argument(
        "--unseen-tasks", action="store_true", help="predict for new values of the task column too, with a warning"
    )
    options = parser.parse_intermixed_args(arguments)
    from polytask.predictor.predicting import predict_chunks
    from polytask.predictor.table_model import with_unseen_tasks
    from polytask.tables.io.writing import write_table

    files, keep, reading = files_keep_and_reading(options)
    model = with_unseen_tasks(load_model(options)) if options.unseen_tasks else load_model(options)
    chunks = predict_chunks(model, files, keep, reading, options.coverage)
    rows = write_table(chunks, options.output)
    print(f"Wrote {count(rows, 'row')} to {options.output}")
