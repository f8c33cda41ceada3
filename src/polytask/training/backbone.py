"""A user's own `nn.Module` as the encoder, and batches of `(x, {task: labels})` from the user's own loader."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, distributed, nn

from polytask.core.batch import Batch, Inputs
from polytask.core.errors import PolytaskError, listing, suggest
from polytask.nn.base import Encoder
from polytask.nn.funnels import over_entire_space
from polytask.nn.network import Network
from polytask.nn.ownership import per_task
from polytask.rows.dataset import Split
from polytask.schema import Schema
from polytask.tasks.base import Task
from polytask.training.backbone_copies import BackboneWeights
from polytask.training.batching.sampler import Step

MISSING_CLASS = -1


@dataclass(frozen=True)
class BackboneInputs:
    """Stands in for a table's `Inputs`."""

    parts: Sequence[Any]  # whatever the backbone takes, from each loader of the step
    group: Tensor  # [B] zeros, since there is no task column

    @property
    def rows(self) -> int:
        return self.group.shape[0]


class BackboneEncoder(Encoder):
    """Where each task has an encoder of its own, the first has the backbone and the others have copies of its weights.

    The copies follow the backbone until they are trained or loaded.
    """

    def __init__(self, backbone: nn.Module, width: int, copies: int) -> None:
        super().__init__()
        self.width, self.copies_follow = width, copies > 1
        self.backbones = nn.ModuleList([backbone, *(BackboneWeights(backbone) for _ in range(copies - 1))])
        if copies > 1:  # marked on a wrapper, which leaves the user's module as it was
            wrapped = (per_task(nn.Sequential(module), [task]) for task, module in enumerate(self.backbones))
            self.backbones = nn.ModuleList(wrapped)
            self.register_state_dict_pre_hook(BackboneEncoder.update_copies)
            self.register_load_state_dict_post_hook(BackboneEncoder._note_loading)

    def _backbone_and_copies(self) -> tuple[nn.Module, list[BackboneWeights]]:
        modules: list[Any] = list(self.backbones)
        backbone, *copies = modules if len(modules) == 1 else (wrapper[0] for wrapper in modules)
        return backbone, copies

    def update_copies(self, *_: Any) -> None:
        backbone, copies = self._backbone_and_copies()
        for weights in copies if self.copies_follow else ():
            weights.follow(backbone)

    def _note_loading(self, incompatible: Any) -> None:
        self.copies_follow &= any("encoder.backbones.1." in key for key in incompatible.missing_keys)

    def forward(self, x: Any) -> Tensor:
        self.update_copies()
        if self.training and torch.is_grad_enabled():
            self.copies_follow = False
        backbone, copies = self._backbone_and_copies()
        features = [backbone(x), *(weights.run(backbone, x) for weights in copies)]
        return torch.stack([self._checked(own).T for own in features])

    def _checked(self, features: Any) -> Tensor:
        if not isinstance(features, Tensor) or features.ndim < 2:
            found = f"shape {list(features.shape)}" if isinstance(features, Tensor) else f"a {type(features).__name__}"
            raise PolytaskError(
                f"The backbone must return a tensor [rows, {self.width}], and returned {found}. "
                "Wrap it in a module that returns the features."
            )
        flat = features.flatten(1)
        if flat.shape[1] != self.width:
            raise PolytaskError(
                f"width={self.width}, but the backbone returns {flat.shape[1]} numbers for each row. "
                f"Pass width={flat.shape[1]}."
            )
        return flat


class BackboneNetwork(Network):
    """A backbone, an architecture and heads."""

    def __init__(self, schema: Schema, backbone: nn.Module, width: int, model: dict[str, Any]) -> None:
        super().__init__(schema, encoder={"backbone": backbone, "width": width}, model=model)

    def build_encoder(self, settings: dict[str, Any], copies: int) -> tuple[Encoder, dict[str, Any]]:
        return BackboneEncoder(settings["backbone"], settings["width"], copies), {"width": settings["width"]}

    def of_members(self, inputs: Any, encoded: Tensor | None = None) -> Tensor:
        """`inputs` is what the backbone takes, bare or as `BackboneInputs`."""
        if encoded is None:
            parts = inputs.parts if isinstance(inputs, BackboneInputs) else [inputs]
            encoded = torch.cat([self.encoder(x) for x in parts], 2)
        return super().of_members(_inputs((), encoded.shape[2], encoded.device), encoded)


def step_from(batch: Any, schema: Schema, entire_space: bool, device: torch.device, world_size: int) -> Step:
    """A loader's batch as a training step, with each task's labelled rows counted over all ranks.

    Given several loaders, Lightning hands over a batch of each, in a list or a dict. They make one step together.
    """
    parts, labelled = zip(*(inputs_and_labels(part, schema, device) for part in _batches_in(batch)), strict=True)
    values = torch.cat(labelled)
    observed = ~values.isnan()
    means = values.new_tensor([task.mean for task in schema.targets])
    scales = values.new_tensor([task.scale for task in schema.targets])
    labels = ((values - means) / scales).nan_to_num()
    rows = Batch(_inputs(parts, len(labels), device), labels, observed, torch.ones_like(labels))
    if entire_space:
        rows = over_entire_space(schema, rows)
    counts = rows.observed.sum(0).float()
    if world_size > 1:
        distributed.all_reduce(counts)
    return Step(rows, counts, (counts > 0).cpu(), len(labels) * world_size)


def _batches_in(batch: Any) -> list[Any]:
    """A loader that has run out gives None. Whatever is not a collection of labelled batches is taken for one."""
    parts = list(batch.values()) if isinstance(batch, Mapping) else batch
    if is_labelled(batch) or not isinstance(parts, Sequence):
        return [batch]
    present = [part for part in parts if part is not None]
    return present if present and all(map(is_labelled, present)) else [batch]


def split_of(schema: Schema, values: np.ndarray) -> Split:
    """Labels [N, S] in the form that `score` takes."""
    return Split.of(schema, _inputs((), len(values), torch.device("cpu")), values, np.arange(len(values)))


def _inputs(parts: Sequence[Any], rows: int, device: torch.device) -> Inputs:
    return cast(Inputs, BackboneInputs(parts, torch.zeros(rows, dtype=torch.int64, device=device)))


def is_labelled(batch: Any) -> bool:
    return isinstance(batch, Sequence) and len(batch) == 2 and isinstance(batch[1], Mapping)


def inputs_and_labels(batch: Any, schema: Schema, device: torch.device) -> tuple[Any, Tensor]:
    """The backbone's input, and the checked labels [B, S], NaN where missing."""
    names = [task.name for task in schema.targets]
    if not is_labelled(batch):
        raise PolytaskError(
            f"A batch must be (x, {{task: labels}}), with the labels of {listing(map(repr, names), 5)} in a dict. "
            "Return that from the data set's __getitem__."
        )
    x, given = batch
    absent = [name for name in names if name not in given]
    unknown = [str(name) for name in given if name not in names]
    if absent and (unknown or not given):
        raise PolytaskError(f"The batch has no labels for the task {absent[0]!r}. {suggest(absent[0], unknown)}")
    columns = {task.name: _column(task, given[task.name], device) for task in schema.targets if task.name in given}
    sizes = {f"{name!r} has": len(column) for name, column in columns.items()}
    if isinstance(x, Tensor):
        sizes["x has"] = len(x)
    if len(set(sizes.values())) > 1:
        found = listing(f"{name} {size}" for name, size in sizes.items())
        raise PolytaskError(f"The rows of a batch differ in number: {found}. Give every row a label, NaN if missing.")
    missing = torch.full_like(next(iter(columns.values())), torch.nan)
    values = torch.stack([columns.get(name, missing) for name in names], 1)
    return x, _within_funnels(schema, values)


def _column(task: Task, labels: Any, device: torch.device) -> Tensor:
    try:
        column = torch.as_tensor(labels, dtype=torch.float32, device=device)
    except (TypeError, ValueError):
        raise PolytaskError(f"The labels of {task.name!r} are not numbers. Give classes as 0, 1, 2, ...") from None
    if column.ndim == 0 or column.numel() != len(column):
        raise PolytaskError(
            f"The labels of {task.name!r} have shape {list(column.shape)}. "
            "Give one number for each row: a value, or a class's index."
        )
    column = column.flatten()
    if task.classes:
        column = column.masked_fill(column == MISSING_CLASS, torch.nan)
        wrong = (column < 0) | (column >= len(task.classes)) | (column.frac() > 0)
        expected = f"a class from 0 to {len(task.classes) - 1}, or {MISSING_CLASS}"
    else:
        wrong, expected = column.isinf(), "a finite number, or NaN"
        task.check_range(column.cpu().numpy(), lambda row: f"row {row + 1} of a batch")
        task.check_labels(column.cpu().numpy())
    if wrong.any():
        raise PolytaskError(f"{task.name!r} has the label {column[wrong][0]:g}. Give {expected} for a missing label.")
    return column


def _within_funnels(schema: Schema, values: Tensor) -> Tensor:
    """A funnel's step has a label only on the rows that passed the steps before it."""
    if not any(task.given for task in schema.targets):
        return values
    reached = torch.stack([(values[:, list(chain[:-1])] == 1).all(1) for chain in schema.chains], 1)
    return values.masked_fill(~reached, torch.nan)
