"""Puts an architecture and heads on a user's own backbone."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.core.devices import device_of
from polytask.core.errors import PolytaskError
from polytask.loaders.batches import described, first_tensor
from polytask.loaders.layout import Layout, entry_for, head_outputs
from polytask.loaders.tasks import LINEAR, StatedTask, schema_of
from polytask.nn import MODELS, Architecture, Encoder
from polytask.nn.copies import Copies
from polytask.nn.heads import Heads
from polytask.nn.network import ModelOptions, Network
from polytask.nn.ownership import owners, per_task
from polytask.nn.positions import batch_first, is_map, resized, width_first, width_of
from polytask.nn.sizing import sized
from polytask.schema import Schema

PLAIN_MODEL = "hard_sharing"
Weights = dict[str, Tensor]


def architecture_named(model: Mapping[str, Any]) -> type[Architecture]:
    return cast(type[Architecture], MODELS[model["name"]])


class BackboneEncoder(Copies):
    """Maps the input to the features of the given tasks. Tasks that share them get the same object."""

    def __init__(self, backbone: nn.Module, tasks: Sequence[StatedTask], copies: int) -> None:
        super().__init__(backbone, copies)
        self.tasks = tasks

    def forward(self, x: Any, tasks: Sequence[int]) -> dict[int, Any]:
        copy_of = {task: task % len(self.backbones) for task in tasks}
        outputs = {copy: self.run(copy, x) for copy in dict.fromkeys(copy_of.values())}
        return {task: entry_for(self.tasks[task], outputs[copy]) for task, copy in copy_of.items()}


class StagedEncoder(nn.Module):
    """Does the same with an architecture's `in_stages`, which gives each task features of its own."""

    def __init__(self, stages: Any, widths: Sequence[int], tasks: int, model: Mapping[str, Any]) -> None:
        super().__init__()
        build = cast(Callable[..., nn.Module], architecture_named(model).in_stages)
        self.sharing = build(list(stages), widths, tasks, **{key: model[key] for key in staged_keys(model)})

    def forward(self, x: Any, tasks: Sequence[int]) -> dict[int, Any]:
        features = self.sharing(x)
        return {task: features[task] for task in tasks}


def staged_keys(model: Mapping[str, Any]) -> list[str]:
    """Lists the architecture's settings that have an effect within stages."""
    parameters = inspect.signature(cast(Callable[..., Any], architecture_named(model).in_stages)).parameters
    return [key for key, parameter in parameters.items() if parameter.kind is parameter.KEYWORD_ONLY]


class HeadsApart(nn.Module):
    """Has `Heads` for each task, where the tasks differ in their towers or in the rows that they read."""

    def __init__(self, schema: Schema, widths: Sequence[int], towers: Sequence[Sequence[int]], members: int) -> None:
        super().__init__()
        self.schema = schema
        alone = (Schema(targets=(task.model_copy(update={"given": None}),)) for task in schema.targets)
        self.apart = nn.ModuleList(Heads(*own, members) for own in zip(alone, widths, towers, strict=True))
        for task, heads in enumerate(self.apart):
            for layer in (layer for layer in heads.modules() if "owners" in vars(layer)):
                per_task(layer, [task])

    def forward(self, x: Tensor, group: Tensor, tasks: Iterable[int]) -> dict[int, Tensor]:
        return {task: self.apart[task](x[task % len(x)][None], group) for task in tasks}


class BackboneNetwork(Network):
    """Maps the backbone's input to each task's outputs `[W, members B, *grid]`, or to those of a custom task's head.

    A head of the user's own reads the backbone's features. The other tasks are `stacked`: they share one architecture,
    to which each position of their features is a row.
    """

    def __init__(self, backbone: nn.Module, tasks: Sequence[StatedTask], layout: Layout, model: dict[str, Any]) -> None:
        self.tasks, self.layout, self.dense = list(tasks), layout, dict(layout.dense)
        self.model = model = sized(model, schema_of(tasks))
        self.stacked = [at for at, stated in enumerate(tasks) if not stated.has_own_head]
        self.versions: dict[int, Weights] = {}  # by task, the weights that differ where it was fine-tuned alone
        self.backbone_name = type(backbone).__name__
        self.has_copies = architecture_named(model).own_encoders
        encoder: Any
        if layout.stages:
            encoder = StagedEncoder(backbone, layout.stages, len(tasks), model)
        else:
            encoder = BackboneEncoder(backbone, tasks, len(tasks) if self.has_copies else 1)
        if layout.stages or not self.stacked:
            model = {"name": PLAIN_MODEL} | {key: model[key] for key in ModelOptions.model_fields}
        encoder.width = max(layout.widths.values(), default=1)
        stacked = [tasks[task] for task in self.stacked]
        towers = [() if stated.head == LINEAR else tuple(model["tower"]) for stated in stacked]
        super().__init__(
            schema_of(stacked), encoder={"module": encoder}, model=model | {"tower": min(towers, default=())}
        )
        self._has_layers = bool([*self.architecture.parameters(), *self.member_scales.parameters()])
        if len(set(towers)) > 1 or len({(stated.input, layout.dense.get(stated.name)) for stated in stacked}) > 1:
            widths = [self.architecture.width if self._has_layers else layout.widths[stated.name] for stated in stacked]
            self.heads = cast(Heads, HeadsApart(self.schema, widths, towers, self.members))
        self.schema = schema_of(tasks)
        heads = {str(at): stated.head for at, stated in enumerate(tasks) if isinstance(stated.head, nn.Module)}
        self.own_heads = nn.ModuleDict(heads)
        losses = {str(at): stated.loss for at, stated in enumerate(tasks) if isinstance(stated.loss, nn.Module)}
        self.own_losses = nn.ModuleDict(losses)  # which may have weights
        self.owners = self._owners()

    def build_encoder(self, settings: dict[str, Any], copies: int) -> tuple[Encoder, dict[str, Any]]:
        return settings["module"], {}

    def _owners(self) -> dict[str, list[int]]:
        """Also has the buffers of a task's own copy or head, which must stay with the weights that they suit."""
        found = {}
        for name, tasks in owners(nn.ModuleDict(dict(self.named_children())), len(self.stacked)).items():
            if not name.startswith("encoder."):
                found[name] = [self.stacked[task] for task in tasks]
        whole = {f"{part}.{task}.": int(task) for part in ("own_heads", "own_losses") for task in getattr(self, part)}
        if self.has_copies and len(self.tasks) > 1:
            whole |= {f"encoder.backbones.{task}.": task for task in range(len(self.tasks))}
        elif not self.has_copies:
            found |= {f"encoder.{name}": tasks for name, tasks in owners(self.encoder, len(self.tasks)).items()}
        state = self.state_dict(keep_vars=True)
        owner_of = {name: next((whole[start] for start in whole if name.startswith(start)), None) for name in state}
        sharers = Counter(tensor for tensor, _ in {(id(state[name]), task) for name, task in owner_of.items()})
        return found | {
            name: [task] for name, task in owner_of.items() if task is not None and sharers[id(state[name])] == 1
        }

    def description(self) -> dict[str, Any]:
        """Returns, as JSON, all that it takes to build it again on the same backbone and heads."""
        layout = self.layout.model_dump(mode="json") | {"dense": self.dense}
        return {"tasks": [stated.stored() for stated in self.tasks], "layout": layout, "model": self.model}

    @property
    def independent(self) -> bool:
        return architecture_named(self.model).independent

    @property
    def backbone_parameters(self) -> set[nn.Parameter]:
        """Returns those of the backbone and its copies, without what an architecture adds within its stages."""
        named = self.encoder.named_parameters(prefix="encoder")
        return {weight for name, weight in named if self.has_copies or name not in self.owners}

    @property
    def usable_tasks(self) -> list[int]:
        """Lists all tasks, but for those of a loaded model whose head the user has not passed again."""
        return sorted([*self.stacked, *map(int, self.own_heads)])

    def forward(self, x: Any, tasks: Sequence[int] | None = None, as_it_is: bool = False) -> dict[int, Any]:  # type: ignore[override]
        """Returns the outputs of `tasks`. Each of their `versions` takes a pass of its own, unless `as_it_is`."""
        tasks = self.usable_tasks if tasks is None else tasks
        apart = [] if as_it_is else [task for task in tasks if task in self.versions]
        outputs = self._outputs(x, [task for task in tasks if task not in apart])
        for task in apart:
            weights = {name: value.to(device_of(self)) for name, value in self.versions[task].items()}
            outputs |= torch.func.functional_call(self, weights, (x, [task], True))
        return {task: outputs[task] for task in tasks}

    def _outputs(self, x: Any, tasks: Sequence[int]) -> dict[int, Any]:
        if not tasks:
            return {}
        steps = sorted({step for task in tasks for step in self.schema.chains[task]})  # a funnel's link reads them
        features = self.encoder(x, steps)
        outputs = {task: self._of_own_head(task, features[task]) for task in tasks if task not in self.stacked}
        alike: dict[Any, list[int]] = {}
        for task in (task for task in steps if task in self.stacked):
            alike.setdefault((self.tasks[task].input, self._is_dense(task, features[task])), []).append(task)
        for readers in alike.values():
            outputs |= self._of_architecture({task: features[task] for task in readers})
        return outputs

    def _is_dense(self, task: int, features: Tensor) -> bool:
        name = self.tasks[task].name
        if name not in self.dense:
            self.dense[name] = features.ndim > 2 and features.shape[1:].numel() != self.layout.widths[name]
        return self.dense[name]

    def _positions(self, task: int, features: Tensor) -> Tensor:
        """Returns [D, B, *grid], filled up with zeros where layers read all widths. A map is averaged for one label a row."""
        name, shape = self.tasks[task].name, list(features.shape)
        width = self.layout.widths[name]
        if not self.dense[name]:
            features = features.flatten(2).mean(2) if is_map(features) and shape[1] == width else features.flatten(1)
        if width_of(features) != width:
            raise PolytaskError(
                f"{name!r} was built for features of width {width}, and the backbone returns {shape}. "
                f"Pass width={width_of(features)}, or the backbone that it was built for."
            )
        positions, lacking = width_first(features), self.encoder.width - width if self._has_layers else 0
        return torch.cat([positions, positions.new_zeros(lacking, *positions.shape[1:])]) if lacking else positions

    def _of_architecture(self, features: Mapping[int, Tensor]) -> dict[int, Tensor]:
        """Runs the architecture and the heads on the rows of tasks that read the same entry."""
        first, *others = features
        positions = self._positions(first, features[first])
        rows = positions.flatten(1)[None]
        if self.has_copies or any(features[task] is not features[first] for task in others):
            own = {task: self._positions(task, features[task]).flatten(1) for task in others}
            rows = torch.stack([own.get(task, rows[0]) for task in self.stacked])
        group = rows.new_zeros(rows.shape[2], dtype=torch.int64)
        places = {task: self.stacked.index(task) for task in features}
        outputs = self._of_heads(self.represent(Inputs(group, group, group, group), rows), group, places.values())
        grid = (self.members * positions.shape[1], *positions.shape[2:])
        return {task: outputs[place].unflatten(1, grid) for task, place in places.items()}

    def _of_heads(self, represented: Tensor, group: Tensor, wanted: Iterable[int]) -> Mapping[int, Tensor]:
        """Returns outputs [W, N] by a task's place among the stacked ones."""
        widths = [task.width for task in self.heads.schema.targets]
        if not isinstance(self.heads, HeadsApart):
            return dict(enumerate(self.conclude(represented, group).split(widths)))
        outputs = self.heads(represented, group, wanted)
        if type(self.architecture).link is Architecture.link:
            return outputs
        blank = next(iter(outputs.values()))[:1].detach() * 0
        joined = torch.cat([outputs.get(place, blank.expand(width, -1)) for place, width in enumerate(widths)])
        return dict(enumerate(self.architecture.link(joined, self.heads.schema).split(widths)))

    def _of_own_head(self, task: int, features: Any) -> Any:
        stated, outputs = self.tasks[task], head_outputs(self.tasks[task], features)
        if stated.is_custom:
            return outputs
        width = stated.task.width
        if isinstance(outputs, Tensor) and outputs.ndim > 1 and width_of(outputs) == width:
            positions = width_first(outputs)
        elif isinstance(outputs, Tensor) and width == 1 and 0 < outputs.ndim < 4:
            positions = outputs[None]
        else:
            raise PolytaskError(
                f"The head of {stated.name!r} returns {described(outputs)}, and its kind needs [B, {width}], "
                f'[B, L, {width}] or [B, {width}, h, w]. Change the head, or use the kind "custom".'
            )
        linked = stated.task.link(positions.flatten(1)).unflatten(1, positions.shape[1:])
        return torch.cat([linked] * self.members, 1) if self.members > 1 else linked

    def activated(self, task: int, outputs: Tensor) -> Tensor:
        """Turns a task's outputs into its members' mean predictions, [W, B, *grid]."""
        target, rows = self.schema.targets[task], outputs.flatten(1)
        if self.members > 1:
            by_member = rows.unflatten(1, (self.members, -1)).transpose(0, 1)
            rows = target.combine(by_member, rows.new_full((self.members, 1, 1), 1 / self.members), "mean")
        return target.activate(rows).unflatten(1, (outputs.shape[1] // self.members, *outputs.shape[2:]))

    def as_predicted(self, task: int, activated: Tensor) -> Tensor:
        """Puts the main columns into the user's order of axes. A single one has no axis."""
        columns = len(self.schema.targets[task].main_columns)
        return activated[0] if columns == 1 else batch_first(activated[:columns])

    def predictions(self, x: Any) -> dict[str, Any]:
        """Predicts every task. A map gets the size of the input's."""
        predicted = {}
        for task, outputs in self(x).items():
            if not self.tasks[task].is_custom:
                picture = first_tensor(x, outputs.ndim) if is_map(outputs) else None
                if picture is not None:
                    outputs = resized(outputs, picture.shape[2 - outputs.ndim :])
                outputs = self.as_predicted(task, self.activated(task, outputs.float()))
            predicted[self.tasks[task].name] = outputs
        return predicted
