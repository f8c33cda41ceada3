from typing import Literal, cast

from polytask.core.seeds import seeded
from polytask.core.settings import Count, Rate
from polytask.nn.adapters import Adaptable
from polytask.nn.network import Network
from polytask.objectives.adaptation import TrajectoryLoss
from polytask.strategies import STRATEGIES, Traits
from polytask.strategies._family import Family
from polytask.trained.model import Model
from polytask.training.stage import NetworkFitter, Stage

EPOCH_STEPS = 10
LR_SCALE = 10.0  # there are few steps, and each sums over many coordinates


@STRATEGIES.register("learned_optimizer")
@Traits(needs_network=True, needs_rows=True, needs_task_column=True)
def learned_optimizer(
    fitter: NetworkFitter,
    *,
    shots: Count = 20,
    steps: Count = 100,
    unroll: Count = 20,
    hidden: Count = 12,
    start: Literal["random", "joint"] = "random",
    tasks: Count = 4,
    epochs: Count = 15,
    held_out: Rate = 0.15,
) -> Model:
    """Teaches an LSTM to train a network for one task in `steps` steps (Andrychowicz et al. 2016).

    Unlike in the paper, it has one layer, every task starts from the same weights, and the encoder stays.
    """
    family = Family(fitter, held_out, shots)
    meta = cast(NetworkFitter, fitter.on(family.data))
    first = meta.fit(Stage("joint")) if start == "joint" else meta.untrained("start")
    with seeded(fitter.seed, "optimizer"):
        network = Adaptable.of(cast(Network, first.module), {"name": "lstm", "steps": steps, "hidden": hidden})
    stage = Stage(
        "optimizer",
        scope="adapter",
        schedule=family.episodes(tasks, 1, EPOCH_STEPS),
        lr_scale=LR_SCALE,
        most_epochs=epochs,
        loss=TrajectoryLoss(shots, unroll),
        infer=family.val.predictions,
    )
    model = meta.fit(stage, family.starting(network))
    return family.finished(cast(Adaptable, model.module), model.device)
