"""`polytask export`."""

from collections.abc import Sequence
from pathlib import Path

from polytask.cli.saved_model import load_model, model_parser, output_path
from polytask.core.errors import listing


def main(arguments: Sequence[str]) -> None:
    parser = model_parser("export", "Write a model as ONNX, with what prepares raw rows for it.", reads_files=False)
    parser.add_argument("-o", "--output", type=output_path, default=Path("model.onnx"), help="default: model.onnx")
    options = parser.parse_args(arguments)
    print(f"Wrote {listing(load_model(options).export(options.output))}")
