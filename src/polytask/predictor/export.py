"""Exports a model to ONNX, with what a server needs to feed it."""

import base64
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from polytask.columns.base import role_named
from polytask.core.batch import Inputs
from polytask.core.devices import CPU, on_device
from polytask.core.errors import PolytaskError, first_line
from polytask.core.features import Feature
from polytask.core.files import json_text
from polytask.core.spellings import are_cased_ids
from polytask.core.text import DATA_URI
from polytask.metrics.rank_score import RANK_SCORE, rank_scores
from polytask.metrics.scores import outcomes
from polytask.predictor.graph_backbones import GraphBackbone, graph_backbones, with_stand_ins, without_backbone
from polytask.predictor.script import preparing_script
from polytask.predictor.table_model import TableModel
from polytask.predictor.tracing import (
    TracingError,
    keep_outputs,
    require_onnx_path,
    running,
    share_equal_weights,
    traced,
    write_export,
)
from polytask.pretrained.pictures import path_in
from polytask.pretrained.store import Place
from polytask.pretrained.traceable import refusal
from polytask.schema import Schema
from polytask.store.files import stamped
from polytask.tables.joins import KeptTable
from polytask.tables.transform import Transform
from polytask.tasks.base import Task
from polytask.trained.outputs import activate, takes_unseen


class Served(nn.Module):
    """Takes only the inputs that the model has, and gives one output per prediction, and then the backbones' vectors."""

    def __init__(
        self, schema: Schema, module: nn.Module, combine: Mapping[str, float], backbones: Sequence[GraphBackbone]
    ) -> None:
        super().__init__()
        self.schema, self.module, self.combine = schema, with_stand_ins(module, backbones), combine
        self.backbones: Any = nn.ModuleList(backbones)
        self.names = list(self.examples(1))

    def examples(self, rows: int) -> dict[str, Tensor]:
        """Returns blank inputs. Of the model's own, the graph takes only the columns that no backbone fills."""
        blank, given = self.schema.blank_inputs(rows), {}
        for name, features in self.schema.inputs.items():
            if plain := _plain(features):
                given[name] = blank[name][:, : sum(feature.width for feature in plain)].contiguous()
        for backbone in self.backbones:
            given |= backbone.examples(rows)
        return given | {"group": blank.group} if self.schema.groups else given

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = dict(zip(self.names, tensors, strict=True))
        filled: dict[int, Tensor] = {}
        vectors = []
        for backbone in self.backbones:
            cells, found = backbone(given)
            filled |= dict(zip(map(id, backbone.features), cells, strict=True))
            vectors += found
        own = {name: _joined(features, given.get(name), filled) for name, features in self.schema.inputs.items()}
        empty = next(iter(own.values()))[:, :0]
        group = given["group"] if self.schema.groups else torch.zeros(empty.shape[0], dtype=torch.int64)
        inputs = Inputs(empty, empty, empty, group).replace(**own)
        predictions = activate(self.schema, self.module(inputs).double(), inputs)
        return *(output for _, _, output in _outputs(self.schema, predictions, self.combine)), *vectors


def _plain(features: Sequence[Feature]) -> list[Feature]:
    """Returns the features that need no backbone."""
    return [feature for feature in features if "backbone" not in feature.fitted]


def _joined(features: Sequence[Feature], plain: Any, filled: Mapping[int, Tensor]) -> Tensor:
    """Makes an input from its `plain` columns, and from the cells that backbones have `filled`, by feature."""
    widths = [feature.width for feature in _plain(features)]
    if len(widths) == len(features):
        return torch.as_tensor(plain)
    parts = iter(plain.split(widths, 1) if widths else ())
    return torch.cat([filled[id(feature)] if id(feature) in filled else next(parts) for feature in features], 1)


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
    backbones = graph_backbones(schema.features, module, Place(transform.model_folder))
    served = Served(schema, module, model.combine, backbones).eval()
    given = served.examples(3)
    feeders = {backbone.input: backbone.first.feeder for backbone in backbones}
    source = preparing_script(_plain(transform.features), feeders)
    outputs = _outputs(schema, torch.zeros(1, schema.offsets[-1]), model.combine)
    spec = {
        "inputs": {name: str(part.numpy().dtype) for name, part in given.items()},
        **input_spec(schema, transform, backbones),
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
    names = [f"output_{index}" for index in range(len(outputs))]
    program = _checked_trace(served, given, names) if backbones else traced(served, given, names)
    return write_export(program, path, {"inputs.json": json_text(stamped("export", spec)), "prepare.py": source})


def _checked_trace(served: Served, given: Mapping[str, Tensor], outputs: list[str]) -> Any:
    """Traces a model with backbones. Their vectors are outputs too, until a probe has shown them to be right."""
    backbones = list(served.backbones)
    vectors = {each: [f"{each.input}_vectors_{at}" for at in range(len(each.runners))] for each in backbones}
    free_axes = {name: axes for backbone in backbones for name, axes in backbone.free_axes.items()}
    try:
        program = traced(served, given, [*outputs, *chain(*vectors.values())], free_axes=free_axes)
    except TracingError as error:
        raise refusal([each.backbone for each in backbones], f"it does not translate to ONNX ({error.cause})") from None
    share_equal_weights(program)

    def vectors_of(run: Any, names: list[str], rows: int, inputs: Mapping[str, np.ndarray]) -> Any:
        blank = {name: part.numpy() for name, part in served.examples(rows).items()}
        return run([*names, *outputs], blank | dict(inputs))[: len(names)]

    try:
        with running(program) as run:
            for backbone, names in vectors.items():
                backbone.check(partial(vectors_of, run, names))
    except PolytaskError:
        raise
    except Exception as error:  # the errors of ONNX Runtime share no other class
        raise refusal(
            [each.backbone for each in backbones], f"it fails on a trial cell ({first_line(error)})"
        ) from None
    keep_outputs(program, len(outputs))
    return program


def input_spec(schema: Schema, transform: Transform, backbones: Sequence[GraphBackbone] = ()) -> dict[str, Any]:
    """Describes what `Preparer` needs to know of the columns."""
    conventions = transform.conventions

    def missing_in(feature: Feature) -> tuple[str, ...]:
        is_number = role_named(feature.role).cell_type == "number"
        return conventions.missing_in(feature.column) + (conventions.words_in(feature.column) if is_number else ())

    def described(feature: Feature) -> dict[str, Any]:
        role = role_named(feature.role)
        return (
            without_backbone(feature).model_dump(mode="json")
            | {"cell_type": role.cell_type, "takes_lists": role.takes_lists, "takes_files": role.takes_files}
            | {"missing": missing_in(feature), "reads_limits": conventions.reads_limits(feature.column)}
        )

    return {
        "features": list(map(described, _plain(transform.features))),
        "backbones": [
            {
                "input": backbone.input,
                "features": list(map(described, backbone.columns)),
                "recipe": backbone.first.recipe,
            }
            for backbone in backbones
        ],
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
        "columns": {name: list(map(_in_json, column.to_pylist())) for name, column in cells.items()},
    }


def _in_json(cell: Any) -> Any:
    """Spells a picture's bytes as a data URI."""
    if not isinstance(cell, bytes):
        return cell
    return f"{DATA_URI};base64,{base64.b64encode(cell).decode()}" if (path := path_in(cell)) is None else path
