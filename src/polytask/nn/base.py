"""Defines the four kinds of network part, and their registries."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator
from torch import Tensor, nn

from polytask.core.batch import Batch, Inputs
from polytask.core.registry import Registry
from polytask.schema import Schema
from polytask.tasks.base import Task


class Penalised(nn.Module):
    """A module that may leave a scalar in `penalty` during a training pass, to be added to the loss.

    Example:
        ```python
        class Sparse(Penalised):
            def forward(self, x):
                self.penalty = 0.01 * x.abs().mean() if self.training else None
                return x
        ```
    """

    penalty: Tensor | None = None


class Encoder(nn.Module):
    """Maps `Inputs` to `[copies, width, B]`. A subclass is built as `Encoder(schema, copies, *, settings)`.

    The `Schema` has each column's name, place and vocabulary. The copies are independent: every parameter's first axis
    splits evenly among them.

    Attributes:
        width: How many numbers each copy gives for a row.

    Example:
        ```python
        @ENCODERS.register("income_only")
        class IncomeOnly(Encoder):
            def __init__(self, schema, copies):
                super().__init__()
                self.position, self.copies, self.width = schema.position(schema.feature("income")), copies, 1

            def forward(self, inputs):
                return inputs.numeric[:, self.position].nan_to_num().T.expand(self.copies, -1, -1)
        ```
    """

    width: int

    @staticmethod
    def sized_for(schema: Schema, rows: int) -> dict[str, Any]:
        """Returns values for the settings that the user left at null."""
        return {}

    def prepare(self, inputs: Inputs) -> None:
        """Fills buffers from the training rows, once, before training."""

    def screen(self, schema: Schema, rows: Batch) -> None:
        """Sets each input's initial scale from the labelled training rows. It is called once, after `prepare`."""


class Architecture(Penalised):
    """Maps encoded rows `[1, D, B]` to a representation per task `[T, self.width, B]`, or to one for all.

    Parameters are shared unless their module is wrapped in `per_task`. A subclass adds its settings as keyword-only
    arguments.

    Args:
        width: D, the width of the encoded rows.
        tasks: The T tasks.

    Example:
        ```python
        @MODELS.register("one_trunk")
        class OneTrunk(Architecture):
            def __init__(self, width, tasks, *, size: int = 32):
                super().__init__(width, tasks)
                self.trunk, self.width = BatchedMLP(1, width, [size]), size

            def forward(self, x):
                return self.trunk(x)
        ```
    """

    width: int
    # Its own defaults for `ModelOptions`, and null for those that `sized` chooses. A subclass does not inherit them.
    default_settings: ClassVar[dict[str, Any]] = {}
    own_encoders: ClassVar[bool] = False  # an encoder per task: the input is [T, D, B]
    independent: ClassVar[bool] = False  # tasks never meet, so each can keep its own best epoch
    needs_funnel: ClassVar[bool] = False
    predicts_joint: ClassVar[bool] = False  # its heads give the chance of reaching a step; see `link`
    # What takes its place for a backbone that is given as stages, and shares within those. It is built as
    # `(stages, their widths, number of tasks, *, some of the settings)`, and maps the input to each task's features.
    in_stages: ClassVar[Callable[..., nn.Module] | None] = None

    def __init__(self, width: int, tasks: Sequence[Task]) -> None:
        super().__init__()
        self.settled: dict[str, Any] = {}  # values for the settings left at null, to store with the model

    def link(self, outputs: Tensor, schema: Schema) -> Tensor:
        """Turns the heads' outputs [O, B] into the network's, in which a funnel step is given the one before."""
        return outputs


class Expert(Penalised):
    """Runs several networks at once, from `[G, width, B]` to `[count, sizes[-1], B]`.

    A subclass is built as `Expert(count, width, sizes, dropout)`. G divides `count`, and consecutive experts read the
    same input.

    Example:
        ```python
        @EXPERTS.register("linear")
        class LinearExpert(Expert):
            def __init__(self, count, width, sizes, dropout):
                super().__init__()
                self.layer = BatchedLinear(count, width, sizes[-1])

            def forward(self, x):
                return self.layer(x)
        ```
    """


class Gate(Penalised):
    """Runs several gates at once, from `[1 or count, width, B]` to weights `[count, experts, B]`.

    A subclass is built as `Gate(count, width, experts)`.

    Example:
        ```python
        @GATES.register("sigmoid")
        class SigmoidGate(Gate):
            def __init__(self, count, width, experts):
                super().__init__()
                self.layer = BatchedLinear(count, width, experts)

            def forward(self, x):
                return self.layer(x).sigmoid()
        ```
    """


ENCODERS: Registry[Encoder] = Registry("encoder", "polytask.nn.encoders", "polytask.tables.tabular_encoder")
"""The options of `encoder=`."""
MODELS: Registry[Architecture] = Registry("model", "polytask.nn.architectures")
"""The architectures among the options of `model=`."""
EXPERTS: Registry[Expert] = Registry("expert", "polytask.nn.experts")
"""The options of `model.expert=`."""
GATES: Registry[Gate] = Registry("gate", "polytask.nn.gates")
"""The options of `model.gate=`."""

ExpertName = Annotated[str, AfterValidator(lambda name: EXPERTS[name] and name)]
GateName = Annotated[str, AfterValidator(lambda name: GATES[name] and name)]
