"""`polytask export` writes a model as ONNX, or a column's embeddings as a table."""

from collections.abc import Sequence
from pathlib import Path

from polytask.cli.saved_model import load_model, model_parser, output_path
from polytask.core.errors import count, listing


def main(arguments: Sequence[str]) -> None:
    parser = model_parser("export", "Write a model as ONNX, with what prepares raw rows for it.", reads_files=False)
    parser.add_argument("-o", "--output", type=output_path, help="default: model.onnx, or embeddings.parquet")
    parser.add_argument("--embeddings", metavar="COLUMN", help="write this column's ids and their vectors as a table")
    options = parser.parse_args(arguments)
    model = load_model(options)
    if options.embeddings is None:
        print(f"Wrote {listing(model.export(options.output or 'model.onnx'))}")
        return
    from polytask.predictor.embedding import id_embeddings, network_in
    from polytask.tables.io.writing import write_table

    table = id_embeddings(model.transform, network_in(model.module, "--embeddings"), options.embeddings, None)
    rows = write_table(iter([table]), path := options.output or Path("embeddings.parquet"))
    print(f"Wrote {count(rows, 'row')} to {path}")
