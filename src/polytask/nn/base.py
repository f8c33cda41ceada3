"""The four kinds of network part, and their registries."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator
from torch import Tensor, nn

from polytask.core.batch import Inputs
from polytask.core.registry import Registry
from polytask.schema import Schema
from polytask.tasks.base import Task


class Penalised(nn.Module):
    """A module that may leave a scalar in `penalty` during a training pass, to be added to the loss."""

    penalty: Tensor | None = None


class Encoder(nn.Module):
    """`Encoder(schema, copies, *, settings)` maps `Inputs` to [copies, width, B].

    The copies are independent: every parameter's first axis splits evenly among them.
    """

    width: int

    @staticmethod
    def sized_for(schema: Schema, rows: int) -> dict[str, Any]:
        """Values for the settings that the user left at null."""
        return {}

    def prepare(self, inputs: Inputs) -> None:
        """Fill buffers from the training rows, once, before training."""


class Architecture(Penalised):
    """`Architecture(width, tasks, *, settings)` maps encoded rows [1, D, B] to [T or 1, self.width, B].

    Parameters are shared unless their module is wrapped in `per_task`.
    """

    width: int
    own_encoders: ClassVar[bool] = False  # an encoder per task: the input is [T, D, B]
    independent: ClassVar[bool] = False  # tasks never meet, so each can keep its own best epoch
    needs_funnel: ClassVar[bool] = False
    predicts_joint: ClassVar[bool] = False  # its heads give the chance of reaching a step; see `link`

    def __init__(self, width: int, tasks: Sequence[Task]) -> None:
        super().__init__()
        self.settled: dict[str, Any] = {}  # values for the settings left at null, to store with the model

    def link(self, outputs: Tensor, schema: Schema) -> Tensor:
        """Turn the heads' outputs [O, B] into the network's, in which a funnel step is given the one before."""
        return outputs


class Expert(Penalised):
    """`Expert(count, width, sizes, dropout)`: `count` networks, from [G, width, B] to [count, sizes[-1], B].

    G divides `count`, and consecutive experts read the same input.
    """


class Gate(Penalised):
    """`Gate(count, width, experts)`: `count` gates, from [1 or count, width, B] to weights [count, experts, B]."""


ENCODERS: Registry[Encoder] = Registry("encoder", "polytask.nn.encoders")
MODELS: Registry[Architecture] = Registry("model", "polytask.nn.architectures")
EXPERTS: Registry[Expert] = Registry("expert", "polytask.nn.experts")
GATES: Registry[Gate] = Registry("gate", "polytask.nn.gates")

ExpertName = Annotated[str, AfterValidator(lambda name: EXPERTS[name] and name)]
GateName = Annotated[str, AfterValidator(lambda name: GATES[name] and name)]
