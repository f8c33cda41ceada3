"""Puts an encoder, an architecture and heads together from their names and settings."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Annotated, Any, Literal, Self, cast

import torch
from pydantic import Field
from torch import Tensor, nn

from polytask.core.batch import Batch, Inputs
from polytask.core.settings import Record, Sizes
from polytask.nn.base import ENCODERS, MODELS, Architecture, Encoder, Penalised
from polytask.nn.funnels import over_entire_space
from polytask.nn.fusion import joined, readers
from polytask.nn.heads import Heads
from polytask.nn.layers import BatchedLinear, BatchedMLP
from polytask.nn.members import MemberScales, mean_of_members
from polytask.nn.mixture import Mixture
from polytask.nn.ownership import owners, per_task
from polytask.nn.routing import ROUTES_FROM, can_route, route, routed_by
from polytask.nn.sizing import sized
from polytask.nn.tuned import tuned_backbones
from polytask.schema import Schema

MOST_MEMBERS = 64


class ModelOptions(Record):
    """Holds the `model.` settings that every architecture takes. One may have `default_settings` of its own."""

    tower: Sizes = (32,)
    entire_space: bool = False
    activation: Literal["relu", "silu"] = "relu"
    members: Annotated[int, Field(ge=1, le=MOST_MEMBERS)] = 1
    routing: bool = False


class Network(nn.Module):
    """Maps `Inputs` to logits and scaled values, [O, B]. `settings` is all it takes to build it again."""

    owners: dict[str, list[int]]
    _readers: list[BatchedLinear]

    def __init__(self, schema: Schema, *, encoder: dict[str, Any], model: dict[str, Any]) -> None:
        super().__init__()
        model = MODELS.check(sized(model, schema), ModelOptions)
        self.schema = schema
        own_encoders = cast(type[Architecture], MODELS[model["name"]]).own_encoders
        copies = len(schema.tasks) if own_encoders else 1
        self.encoder, encoder = self.build_encoder(encoder, copies)
        self.members: int = model["members"]
        self.member_scales = (
            MemberScales(copies, self.encoder.width, self.members) if self.members > 1 else nn.Identity()
        )
        if own_encoders:
            per_task(self.encoder)
            per_task(self.member_scales)
        self.routes = model["routing"] and schema.group_count >= ROUTES_FROM and not own_encoders
        self._build_tasks_parts(schema.ungrouped() if self.routes else schema, model, copies)
        if self.routes and not can_route(self, self.owners):
            self.routes = False
            self._build_tasks_parts(schema, model, copies)
        if self.routes:
            self.owners = route(self, self.owners, schema.group_count)
            self._readers = [layer for layer in self._readers if layer in self.modules()]
        model |= self.architecture.settled | {"routing": self.routes}
        self.settings: dict[str, Any] = {"name": "network", "encoder": encoder, "model": model}
        self._penalised = [module for module in self.modules() if isinstance(module, Penalised)]

    def _build_tasks_parts(self, schema: Schema, model: dict[str, Any], copies: int) -> None:
        self.architecture = MODELS.build(model, self.encoder.width, schema.tasks)
        self.heads = Heads(schema, self.architecture.width, model["tower"], self.members)
        for mlp in (module for module in self.modules() if isinstance(module, BatchedMLP)):
            mlp.activation = model["activation"]
        self.owners = owners(self, len(schema.tasks))
        self._readers = readers(self.architecture, torch.zeros(copies, self.encoder.width, 2))

    def build_encoder(self, settings: dict[str, Any], copies: int) -> tuple[Encoder, dict[str, Any]]:
        """Returns the encoder and its checked settings."""
        settings = ENCODERS.check(settings)
        return ENCODERS.build(settings, self.schema, copies), settings

    @classmethod
    def for_rows(
        cls,
        schema: Schema,
        rows: Batch,
        encoder: Mapping[str, Any],
        model: Mapping[str, Any],
        count: int = 0,
        pretrained: bool = True,
    ) -> Self:
        """Builds an untrained network, sized for these training rows or for the `count` that they are a sample of.

        Without `pretrained`, its fine-tuned backbones are left for the caller to fill.
        """
        count = count or len(rows)
        suited = cast(type[Encoder], ENCODERS[encoder["name"]]).sized_for(schema, count)
        own_keys = {"name", *ENCODERS.fields(encoder["name"])}
        chosen = {key: value for key, value in encoder.items() if value is not None and key in own_keys}
        network = cls(schema, encoder=suited | chosen, model=sized(model, schema, count))
        for backbone in tuned_backbones(network) if pretrained else ():
            backbone.load_pretrained()
        network.encoder.prepare(rows.inputs)
        network.encoder.screen(schema, rows)
        network.heads.start_at_base_rates(
            over_entire_space(schema, rows) if network.architecture.predicts_joint else rows
        )
        return network

    @property
    def independent(self) -> bool:
        return self.architecture.independent

    def forward(self, inputs: Inputs, encoded: Tensor | None = None) -> Tensor:
        """Returns the members' mean outputs. `encoded` is the encoder's output, if that is known."""
        return mean_of_members(self.schema, self.of_members(inputs, encoded), self.members)

    def of_members(self, inputs: Inputs, encoded: Tensor | None = None) -> Tensor:
        """Returns each member's outputs, side by side: [O, members B]."""
        return self.conclude(self.represent(inputs, encoded), self._group_of_members(inputs), inputs)

    def _group_of_members(self, inputs: Inputs) -> Tensor:
        return inputs.group if self.members == 1 else inputs.group.repeat(self.members)

    def represent(self, inputs: Inputs, encoded: Tensor | None = None) -> Tensor:
        """Returns what the heads read, [T or 1, H, B]. With routing, it is for a row's own tasks: [S or 1, H, B]."""
        x = self.member_scales(self.encoder(inputs) if encoded is None else encoded)
        with joined(self._readers, x), routed_by(self._group_of_members(inputs)) if self.routes else nullcontext():
            return self.architecture(x)

    def conclude(self, represented: Tensor, group: Tensor, inputs: Inputs | None = None) -> Tensor:
        with routed_by(group) if self.routes else nullcontext():
            return self.architecture.link(self.heads(represented, group, inputs), self.heads.schema)

    def features(self, inputs: Inputs, represented: Tensor | None = None) -> Tensor:
        """Returns all that the heads of a row's own tasks read, [width, B]."""
        x = self.represent(inputs) if represented is None else represented
        if len(x) > 1 and self.schema.groups and not self.routes:
            x = x.unflatten(0, (-1, self.schema.group_count))
            x = x.gather(1, inputs.group.expand(x.shape[0], 1, x.shape[2], -1))
        return x.flatten(0, -2)

    def take_penalties(self) -> list[Tensor]:
        """Collects and clears what the parts left for the loss in the latest pass."""
        penalties = []
        for module in self._penalised:
            if module.penalty is not None:
                penalties.append(module.penalty)
                module.penalty = None
        return penalties

    def last_shared(self) -> list[nn.Parameter]:
        """Returns the weights of the architecture's last shared layer or, if it has none, all that is shared."""
        shared = {name: parameter for name, parameter in self.named_parameters() if name not in self.owners}
        layers = (f"{name}.weight" for name, module in self.named_modules() if isinstance(module, BatchedLinear))
        return [shared[name] for name in layers if name in shared][-1:] or list(shared.values())

    def gate_use(self) -> dict[str, tuple[bool, Tensor]]:
        """Says for each layer whether tasks own its gates, and their mean weights [gates, E] in the last step."""
        return {
            name: (
                any(key.startswith(f"architecture.{name}.") for key in self.owners),
                module.last_weights.float().mean(2),
            )
            for name, module in self.architecture.named_modules()
            if isinstance(module, Mixture) and module.last_weights is not None
        }
