"""Reads the shapes of a backbone's features from a batch. They are stored, so that a network can be built without one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from polytask.core.devices import in_evaluation
from polytask.core.errors import PolytaskError, first_line, suggest
from polytask.core.settings import Record
from polytask.loaders.batches import Part, described
from polytask.loaders.tasks import StatedTask
from polytask.nn.positions import is_map, width_of


class Layout(Record):
    widths: dict[str, int]  # by task, of the features that it reads, unless it has a head of its own
    dense: dict[str, bool] = Field(default_factory=dict)  # by task, whether it labels each position
    stages: tuple[int, ...] = ()  # the width after each stage, where tasks share within them
    # The shape and type of each of an input's `named_tensors`, for an export.
    tensors: dict[str, tuple[tuple[int, ...], str]] = Field(default_factory=dict)
    is_dict: bool = False

    def blank_input(self) -> Any:
        """Returns an input of ones, which is empty if the shapes are not known."""
        blank = {
            name: torch.ones([max(size, 2) for size in shape[:1]] + list(shape[1:]), dtype=getattr(torch, dtype))
            for name, (shape, dtype) in self.tensors.items()
        }
        return blank if self.is_dict else blank["x"] if "x" in blank else list(blank.values())

    @classmethod
    def of_width(cls, tasks: Sequence[StatedTask], width: Any) -> "Layout":
        """Takes a number, or one for each entry of the backbone's dict. The first batch then shows what is dense."""
        stacked = [stated for stated in tasks if not stated.has_own_head]
        widths: dict[str, Any] = {
            stated.name: width.get(stated.input) if isinstance(width, Mapping) else width for stated in stacked
        }
        if not all(isinstance(own, int) and own > 0 for own in widths.values()):
            raise PolytaskError(
                f"width={width!r} is not valid: give the number of features that the backbone returns, or a batch as "
                "example=."
            )
        return cls(widths=widths)

    @classmethod
    def of_parts(
        cls, backbone: nn.Module, tasks: Sequence[StatedTask], parts: Sequence[Part], in_stages: bool
    ) -> "Layout":
        """Runs the backbone on the first of the parts that has each task's labels. That also sizes its lazy layers."""
        widths, dense, stages = {}, {}, []
        for stated in tasks:
            part = next((part for part in parts if stated.name in part.labels), parts[0])
            with looking(backbone):
                outputs = _outputs_of_stages(backbone, part.x) if in_stages else [_output(backbone, part.x)]
                features = entry_for(stated, outputs[-1])
                if stated.has_own_head:
                    with looking(stated.head):
                        head_outputs(stated, features)
            stages = list(map(width_of, outputs)) if in_stages else []
            if not stated.has_own_head:
                labels = torch.as_tensor(part.labels[stated.name]) if stated.name in part.labels else None
                is_pooled = is_map(features) and labels is not None and (labels.ndim < 3 or stated.task.label_shape)
                widths[stated.name], dense[stated.name] = width_of(features), features.ndim > 2 and not is_pooled
        x = parts[0].x
        tensors = {
            name: (tuple(part.shape), str(part.dtype).removeprefix("torch.")) for name, part in named_tensors(x).items()
        }
        return cls(widths=widths, dense=dense, stages=tuple(stages), tensors=tensors, is_dict=isinstance(x, Mapping))


def named_tensors(x: Any) -> dict[str, Tensor]:
    """Names the tensors of an input that is one, or a dict or a list of them. Any other input has none."""
    named = (
        {f"x{at}": part for at, part in enumerate(x)}
        if isinstance(x, list | tuple)
        else x
        if isinstance(x, Mapping)
        else {"x": x}
    )
    return (
        {str(name): part for name, part in named.items()}
        if all(isinstance(part, Tensor) for part in named.values())
        else {}
    )


@contextmanager
def looking(module: nn.Module) -> Iterator[None]:
    with in_evaluation(module), torch.no_grad():
        yield


def _output(backbone: nn.Module, x: Any) -> Any:
    try:
        return backbone(x)
    except (RuntimeError, TypeError, AttributeError, IndexError, KeyError) as error:
        raise PolytaskError(
            f"The backbone cannot take the first batch's x, {described(x)}: {first_line(error)}. "
            "It is called as backbone(x), with one argument."
        ) from error


def _outputs_of_stages(stages: Any, x: Any) -> list[Tensor]:
    outputs = []
    for number, stage in enumerate(stages, 1):
        outputs.append(x := _output(stage, x))
        if not isinstance(x, Tensor) or x.ndim < 2:
            raise PolytaskError(
                f"Stage {number} returned {described(x)}. Each stage must return one tensor of features."
            )
    return outputs


def entry_for(stated: StatedTask, features: Any) -> Any:
    """Picks what a task reads of the backbone's output. A head of the user's own may take all of it."""
    if stated.input is not None:
        if not isinstance(features, Mapping) or stated.input not in features:
            fix = suggest(stated.input, features) if isinstance(features, Mapping) else 'Remove "input".'
            raise PolytaskError(
                f"{stated.name!r} reads {stated.input!r}, and the backbone returns {described(features)}. {fix}"
            )
        features = features[stated.input]
    if not stated.has_own_head and (not isinstance(features, Tensor) or features.ndim < 2):
        fix = (
            'Name an entry as the task\'s "input".'
            if isinstance(features, Mapping)
            else "Wrap it in a module that returns those."
        )
        raise PolytaskError(
            f"{stated.name!r} needs features [B, D], [B, L, D] or [B, D, h, w], and the backbone returns "
            f"{described(features)}. {fix}"
        )
    return features


def head_outputs(stated: StatedTask, features: Any) -> Any:
    try:
        return stated.head(features)
    except (RuntimeError, TypeError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise PolytaskError(
            f"The head of {stated.name!r} cannot take its features, {described(features)}: {first_line(error)}. "
            'Change the head, or its "input".'
        ) from error
