"""Traces a module to ONNX, and writes the files of an export."""

import contextlib
import importlib
import io
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from polytask.core.errors import PolytaskError, first_line
from polytask.core.files import atomic, replace
from polytask.core.process import quiet


class TracingError(PolytaskError):
    """Says that a module does not translate to ONNX, and keeps the `cause`."""

    cause: str


def require_onnx_path(path: Path) -> None:
    if path.suffix.lower() != ".onnx":
        raise PolytaskError(f"The file to export to must end in .onnx, and {path} does not.")


def _onnx_package(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise PolytaskError("Exporting needs the onnx extra: pip install onnx onnxscript onnxruntime") from None


def traced(
    served: nn.Module,
    given: Mapping[str, Tensor],
    outputs: list[str],
    any_size: bool = False,
    free_axes: Mapping[str, Mapping[int, str]] | None = None,
) -> Any:
    """Traces a module that takes the `given` tensors in order.

    Their rows may vary, and so may the `free_axes` of an input, which are named. With `any_size`, all vary that can.
    """
    op = _onnx_package("onnxscript").opset18

    def searchsorted(
        knots: Any, x: Any, out_int32: bool = False, right: bool = False, side: Any = None, sorter: Any = None
    ) -> Any:
        """Counts the knots below each value, since ONNX has no binary search."""
        below = (op.LessOrEqual if right else op.Less)(op.Unsqueeze(knots, [-2]), op.Unsqueeze(x, [-1]))
        return op.ReduceSum(op.Cast(below, to=7), [-1], keepdims=0)

    rows = torch.export.Dim("rows")
    shapes = tuple(
        dict.fromkeys(range(part.ndim), torch.export.Dim.AUTO)
        if any_size
        else {0: rows, **(free_axes or {}).get(name, {})}
        for name, part in given.items()
    )
    try:
        with quiet("torch.onnx"), warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            program = torch.onnx.export(
                served,
                tuple(given.values()),
                input_names=list(given),
                output_names=outputs,
                dynamic_shapes=(shapes,),
                custom_translation_table={torch.ops.aten.searchsorted.Tensor: searchsorted},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        refusal = TracingError(f"This model cannot be exported: {cause}. Use operations that ONNX has.")
        refusal.cause = cause
        raise refusal from None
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


@contextlib.contextmanager
def running(program: Any) -> Iterator[Callable[[list[str], Mapping[str, np.ndarray]], Any]]:
    """Yields ONNX Runtime's `run` for a traced graph."""
    runtime = _onnx_package("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # its errors are raised as well
    with TemporaryDirectory() as folder:
        program.save(graph := Path(folder, "probe.onnx"), external_data=False)
        yield runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"]).run


def keep_outputs(program: Any, count: int) -> None:
    """Drops all of a graph's outputs but the first `count`."""
    while len(program.model.graph.outputs) > count:
        program.model.graph.outputs.pop()


def share_equal_weights(program: Any) -> None:
    """Keeps one of each set of equal weights, such as the layers that no member has fine-tuned."""
    _onnx_package("onnx_ir.passes.common").DeduplicateHashedInitializersPass()(program.model)


def write_export(program: Any, path: Path, texts: Mapping[str, str]) -> list[Path]:
    """Writes the graph, and each text beside it as <its stem>_<key>.

    The graph names the file of weights over 1.5 GB, so both are saved under their final names.
    """
    files = {path.with_name(f"{path.stem}_{ending}"): text for ending, text in texts.items()}
    weights = path.with_name(f"{path.name}.data")
    with atomic(path) as graph, TemporaryDirectory(prefix=".partial.", dir=path.parent) as name:
        folder = Path(name)
        program.save(folder / path.name, external_data=False)
        for file, text in files.items():
            (folder / file.name).write_text(text, "utf-8")
        beside = [file for file in (*files, weights) if (folder / file.name).exists()]
        weights.unlink(missing_ok=True)  # an earlier export's
        for file in beside:
            replace(folder / file.name, file)
        replace(folder / path.name, graph)
    return [path, *beside]
