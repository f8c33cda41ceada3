"""Exports a model to ONNX, with what a server needs to feed it."""

import contextlib
import importlib
import io
import warnings
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn

from polytask.columns.base import role_named
from polytask.core.batch import Inputs
from polytask.core.devices import CPU, on_device
from polytask.core.errors import PolytaskError, first_line
from polytask.core.features import Feature
from polytask.core.files import atomic, replace, write_json
from polytask.core.process import quiet
from polytask.core.spellings import are_cased_ids
from polytask.metrics.rank_score import RANK_SCORE, rank_scores
from polytask.metrics.scores import outcomes
from polytask.predictor.script import preparing_script
from polytask.predictor.table_model import TableModel
from polytask.schema import Schema
from polytask.store.files import stamped
from polytask.tables.joins import KeptTable
from polytask.tables.transform import Transform
from polytask.tasks.base import Task
from polytask.trained.outputs import activate, takes_unseen


class Served(nn.Module):
    """Takes only the inputs that the model has, and gives one output per prediction."""

    def __init__(self, schema: Schema, module: nn.Module, combine: Mapping[str, float]) -> None:
        super().__init__()
        self.schema, self.module, self.combine = schema, module, combine
        self.names = [*schema.inputs, "group"] if schema.groups else list(schema.inputs)

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        empty = given[0][:, :0]
        group = torch.zeros(given[0].shape[0], dtype=torch.int64)
        inputs = Inputs(empty, empty, empty, group).replace(**dict(zip(self.names, given, strict=True)))
        predictions = activate(self.schema, self.module(inputs).double(), inputs)
        return tuple(output for _, _, output in _outputs(self.schema, predictions, self.combine))


def _outputs(schema: Schema, predictions: Tensor, combine: Mapping[str, float]) -> list[tuple[str, Task, Tensor]]:
    """Lists each output with its name in `predict` and its task."""
    outputs = [
        (outcome.name + suffix, outcome.target, output)
        for outcome in outcomes(schema)
        for suffix, output in outcome.target.exported(outcome.outputs(schema, predictions)).items()
    ]
    if combine:
        outputs.append(
            (RANK_SCORE, Task(name=RANK_SCORE, kind="regression"), rank_scores(schema, predictions, combine))
        )
    return outputs


def export(model: TableModel, path: Path) -> list[Path]:
    schema, transform, module = model.schema, model.transform, on_device(model.module, CPU)
    if path.suffix.lower() != ".onnx":
        raise PolytaskError(f"The file to export to must end in .onnx, and {path} does not.")
    if not all(getattr(layer, "exportable", True) for layer in module.modules()):
        raise PolytaskError(
            "A Gaussian process cannot be exported, and a meta-learned model only after `polytask adapt`. "
            "Use `polytask serve` or polytask.load for this one."
        )
    if backbone := next(iter(transform.backbones), None):
        raise PolytaskError(
            f"An export cannot hold the backbone {backbone.source}, nor its tokenizer or image decoder. Serve this model "
            "with `polytask serve`, or train one that exports: on text without encoder.text.model, or on your own data.vectors."
        )
    served = Served(schema, module, model.combine).eval()
    example = schema.blank_inputs(3).as_dict()
    given = {name: example[name] for name in served.names}
    source = preparing_script(transform.features)
    outputs = _outputs(schema, torch.zeros(1, schema.offsets[-1]), model.combine)
    spec = {
        "inputs": {name: str(part.numpy().dtype) for name, part in given.items()},
        **input_spec(schema, transform),
        "takes_unseen_tasks": takes_unseen(module),
        "outputs": [
            {
                "name": f"output_{index}",
                "task": name,
                "kind": target.kind,
                "classes": target.classes,
                "label_type": target.label_type,
                "threshold": model.thresholds.get(name),
            }
            for index, (name, target, _) in enumerate(outputs)
        ],
    }
    program = _trace(served, given, [f"output_{index}" for index in range(len(outputs))])
    return _write(program, stamped("export", spec), source, path)


def _write(program: Any, spec: dict[str, Any], source: str, path: Path) -> list[Path]:
    """Writes the files. The graph names the file of weights over 1.5 GB, so both are saved under their final names."""
    inputs, script = path.with_name(f"{path.stem}_inputs.json"), path.with_name(f"{path.stem}_prepare.py")
    weights = path.with_name(f"{path.name}.data")
    with atomic(path) as graph, TemporaryDirectory(prefix=".partial.", dir=path.parent) as name:
        folder = Path(name)
        program.save(folder / path.name, external_data=False)
        (folder / script.name).write_text(source, "utf-8")
        write_json(folder / inputs.name, spec)
        beside = [file for file in (inputs, script, weights) if (folder / file.name).exists()]
        weights.unlink(missing_ok=True)  # an earlier export's
        for file in beside:
            replace(folder / file.name, file)
        replace(folder / path.name, graph)
    return [path, *beside]


def input_spec(schema: Schema, transform: Transform) -> dict[str, Any]:
    """Describes what `Preparer` needs to know of the columns."""
    conventions = transform.conventions

    def missing_in(feature: Feature) -> tuple[str, ...]:
        is_number = role_named(feature.role).cell_type == "number"
        return conventions.missing_in(feature.column) + (conventions.words_in(feature.column) if is_number else ())

    features = [
        feature.model_dump(mode="json")
        | {"cell_type": role_named(feature.role).cell_type, "takes_lists": role_named(feature.role).takes_lists}
        | {"missing": missing_in(feature), "reads_limits": conventions.reads_limits(feature.column)}
        for feature in transform.features
    ]
    return {
        "features": features,
        "exact_names": conventions.exact_names,
        "fields": conventions.fields,
        "task_column": transform.task_column,
        "groups": schema.groups,
        "cased_groups": conventions.rules.keeps_case and are_cased_ids(schema.groups),
        "joins": [_side_table(table, transform) for table in transform.joins],
    }


def _side_table(table: KeptTable, transform: Transform) -> dict[str, Any]:
    """Lists a side table's keys, and the cells of the columns that predicting needs."""
    needed = {*transform.columns, *transform.key_columns}
    columns = {name: table.rows[name] for name in table.columns if name in needed}
    cells = {
        name: column.cast(pa.string()) if pa.types.is_timestamp(column.type) else column
        for name, column in columns.items()
    }
    return {
        "key": table.key,
        "cased": table.cased,
        "keys": table.rows.column(0).to_pylist(),
        "columns": {name: column.to_pylist() for name, column in cells.items()},
    }


def _trace(served: Served, given: Mapping[str, Tensor], outputs: list[str]) -> Any:
    try:
        op: Any = importlib.import_module("onnxscript").opset18
    except ImportError:
        raise PolytaskError("Exporting needs the onnx extra: pip install onnx onnxscript onnxruntime") from None

    def searchsorted(
        knots: Any, x: Any, out_int32: bool = False, right: bool = False, side: Any = None, sorter: Any = None
    ) -> Any:
        """Counts the knots below each value, since ONNX has no binary search."""
        below = (op.LessOrEqual if right else op.Less)(op.Unsqueeze(knots, [-2]), op.Unsqueeze(x, [-1]))
        return op.ReduceSum(op.Cast(below, to=7), [-1], keepdims=0)

    rows = torch.export.Dim("rows")
    try:
        with quiet("torch.onnx"), warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            program = torch.onnx.export(
                served,
                tuple(given.values()),
                input_names=list(given),
                output_names=outputs,
                dynamic_shapes=(tuple({0: rows} for _ in given),),
                custom_translation_table={torch.ops.aten.searchsorted.Tensor: searchsorted},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise PolytaskError(f"This model cannot be exported: {cause}. Use operations that ONNX has.") from None
    assert program is not None
    modules = {id(layer): layer for layer in served.modules()}
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this machine
        if "filled_by" in node.attributes:
            _fill(node, modules[node.attributes.pop("filled_by").as_int()])
    return program


def _fill(node: Any, module: Any) -> None:
    """Gives an operator the attributes that its module left out of the trace."""
    ir = importlib.import_module("onnxscript").ir
    attributes = {int: ir.AttrInt64s, float: ir.AttrFloat32s, str: ir.AttrStrings}
    for name, values in module.onnx_attributes().items():
        node.attributes[name] = attributes[type(values[0])](name, values)
