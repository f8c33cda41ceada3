"""`polytask history` adds each user's earlier items to the rows of a log."""

from collections.abc import Sequence

from polytask.cli.parser import Parser
from polytask.cli.saved_model import READING, files_and_reading_options, output_path, refuse_overwriting
from polytask.core.errors import count


def main(arguments: Sequence[str]) -> None:
    parser = Parser("polytask history", description="Add to each row of a log the items of its user's earlier rows.")
    parser.add_argument("files", metavar="FILE", nargs="+", help=f"a file, glob or folder; then {READING}")
    parser.add_argument("-o", "--output", type=output_path, required=True, help="a .parquet, .csv, .tsv or .jsonl file")
    for key, meaning in {"of": "the items", "by": "the users", "time": "dates or numbers", "name": "to add"}.items():
        parser.add_argument(f"--{key}", required=True, metavar="COLUMN", help=meaning)
    parser.add_argument("--length", type=int, default=50, help="how many of the newest items to keep; default: 50")
    parser.add_argument("--where", metavar="SQL", help="which rows count as events, such as 'click = 1'")
    options = parser.parse_intermixed_args(arguments)
    from polytask.core.settings import checked
    from polytask.tables.history import HistorySpec, history_chunks
    from polytask.tables.io.writing import write_table

    files, reading = files_and_reading_options(options.files)
    refuse_overwriting(files, options.output)
    spec = checked(HistorySpec, {key: getattr(options, key) for key in HistorySpec.model_fields})
    rows = write_table(history_chunks(files, spec, reading), options.output)
    print(f"Wrote {count(rows, 'row')} to {options.output}")
