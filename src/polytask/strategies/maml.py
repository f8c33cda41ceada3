import math
from typing import cast

from polytask.core.devices import on_device
from polytask.core.seeds import seeded
from polytask.core.settings import Count, Natural, Positive, Rate
from polytask.nn.adapters import Adaptable, Descent
from polytask.nn.network import Network
from polytask.objectives.adaptation import QueryLoss
from polytask.strategies import STRATEGIES, Traits
from polytask.strategies._family import Family
from polytask.trained.model import Model
from polytask.training.stage import NetworkFitter, Stage

EPOCH_STEPS = 50
RATE_FACTORS = (1, 0.3, 0.1, 0.03, 3)


@STRATEGIES.register("maml")
@Traits(needs_network=True, needs_rows=True, needs_task_column=True)
def maml(
    fitter: NetworkFitter,
    *,
    shots: Count = 10,
    inner_steps: Natural = 1,
    rate: Positive = 0.05,
    first_order: bool = False,
    adapt_steps: Count = 10,
    tasks: Count = 16,
    held_out: Rate = 0.15,
) -> Model:
    """Learns weights that adapt to a new task in a few steps, by MAML (Finn, Abbeel and Levine 2017).

    theta minimises L_query(theta - rate grad L_support). With `inner_steps=0` that is joint training.
    Unlike in the paper, the encoder does not adapt, and validation tasks choose the rate of the `adapt_steps`.
    """
    family = Family(fitter, held_out, shots)
    inner = Descent(steps=inner_steps, rate=rate)
    meta = cast(NetworkFitter, fitter.on(family.data))

    def adaptable(model: Model, rate: float) -> Adaptable:
        with seeded():
            return Adaptable.of(cast(Network, model.module), {"name": "descent", "steps": adapt_steps, "rate": rate})

    stage = Stage(
        "maml",
        schedule=family.episodes(tasks, 2, EPOCH_STEPS),
        loss=QueryLoss(inner, shots, first_order),
        infer=lambda network: family.val.predictions(network, inner),
    )
    model = meta.fit(stage, family.starting(adaptable(meta.untrained("maml"), rate)))

    def merit(rate: float) -> float:
        score = family.val.metrics(on_device(adaptable(model, rate), model.device))["score"]
        return -math.inf if score is None else float(score)

    chosen = fitter.decide("rate", lambda: max((rate * factor for factor in RATE_FACTORS), key=merit))
    return family.finished(adaptable(model, chosen), model.device)
