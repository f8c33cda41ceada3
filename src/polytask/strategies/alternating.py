from functools import partial
from typing import Annotated, Literal

from polytask.core.settings import OnlyWith, Positive
from polytask.data.schedules import OneTask
from polytask.predictor import Predictor
from polytask.stage import Learner, Stage
from polytask.strategies import STRATEGIES, Traits

Sampling = Literal["uniform", "proportional", "temperature", "round_robin"]
Temperature = Annotated[Positive, OnlyWith("sampling", "temperature")]


@STRATEGIES.register("alternating")
@Traits(needs_network=True, one_task_a_step=True)
def alternating(learner: Learner, *, sampling: Sampling = "uniform", temperature: Temperature = 2.0) -> Predictor:
    """Every step picks a task, then a batch of its labelled rows. What the other tasks own stands still.

    A task with n rows is picked with a chance proportional to 1, n or n^(1 / temperature), or in turn.
    """
    power = {"uniform": 0.0, "proportional": 1.0, "temperature": 1 / temperature, "round_robin": None}[sampling]
    return learner.fit(Stage("alternating", schedule=partial(OneTask, power=power)))
