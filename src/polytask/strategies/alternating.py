from typing import Annotated, Literal

from polytask.core.settings import OnlyWith, Positive
from polytask.rows.schedules import Alternation
from polytask.strategies import STRATEGIES, Traits
from polytask.trained.model import Model
from polytask.training.stage import Fitter, Stage

Sampling = Literal["uniform", "proportional", "temperature", "round_robin"]
Temperature = Annotated[Positive, OnlyWith("sampling", "temperature")]


@STRATEGIES.register("alternating")
@Traits(needs_network=True, one_task_a_step=True, takes_loaders=True)
def alternating(fitter: Fitter, *, sampling: Sampling = "uniform", temperature: Temperature = 2.0) -> Model:
    """Picks a task for every step, and then a batch of its labelled rows. What the other tasks own stands still.

    A task with n rows is picked with a chance proportional to 1, n or n^(1 / temperature), or in turn.
    """
    power = {"uniform": 0.0, "proportional": 1.0, "temperature": 1 / temperature, "round_robin": None}[sampling]
    return fitter.fit(Stage("alternating", schedule=Alternation(power)))
