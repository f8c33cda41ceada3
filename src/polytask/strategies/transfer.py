from typing import Annotated, Literal, cast

from polytask.core.seeds import seeded
from polytask.core.settings import Location, OnlyWith, Positive
from polytask.nn.inheriting import Inheriting
from polytask.nn.network import Network
from polytask.predictor import Predictor, load
from polytask.predictor.modules.calibrated import uncalibrated
from polytask.stage import Learner, Stage
from polytask.strategies import STRATEGIES, Traits


@STRATEGIES.register("transfer")
@Traits(needs_network=True, new_heads=True)
def transfer(
    learner: Learner,
    *,
    source: Location | None = None,
    mode: Literal["features", "finetune"] = "finetune",
    lr_scale: Annotated[Positive, OnlyWith("mode", "finetune")] = 0.3,
) -> Predictor:
    """New heads on a finished model, for other tasks or other rows. With `features`, all else is frozen.

    `finetune` then trains everything at `lr_scale` times the rate: after the heads, so that their random start does
    not spoil the features (Kumar et al. 2022).
    """
    data = learner.data
    old = uncalibrated(load(str(source), device="cpu"))
    with seeded(learner.seed, "heads"):
        network = Inheriting.of(cast(Network, old.module), data.schema, data.train.rows)
    model = learner.fit(Stage("heads", scope="head"), Predictor(data.schema, data.transform, network))
    return learner.fit(Stage("finetune", lr_scale=lr_scale), model) if mode == "finetune" else model
