"""Exports a model to ONNX, with what a server needs to feed it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn

from polytask.columns.base import role_named
from polytask.core.batch import Inputs
from polytask.core.devices import CPU, on_device
from polytask.core.errors import PolytaskError
from polytask.core.features import Feature
from polytask.core.files import json_text
from polytask.core.spellings import are_cased_ids
from polytask.metrics.rank_score import RANK_SCORE, rank_scores
from polytask.metrics.scores import outcomes
from polytask.predictor.script import preparing_script
from polytask.predictor.table_model import TableModel
from polytask.predictor.tracing import require_onnx_path, traced, write_export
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
    require_onnx_path(path)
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
    program = traced(served, given, [f"output_{index}" for index in range(len(outputs))])
    return write_export(program, path, {"inputs.json": json_text(stamped("export", spec)), "prepare.py": source})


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
