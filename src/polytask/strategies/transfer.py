from typing import Annotated, Literal, cast

from polytask.core.seeds import seeded
from polytask.core.settings import Location, OnlyWith, Positive
from polytask.nn.inheriting import Inheriting
from polytask.nn.network import Network
from polytask.strategies import STRATEGIES, Traits
from polytask.trained.model import Model
from polytask.training.stage import NetworkFitter, Stage


@STRATEGIES.register("transfer")
@Traits(needs_network=True, new_heads=True)
def transfer(
    fitter: NetworkFitter,
    *,
    source: Location | None = None,
    mode: Literal["features", "finetune"] = "finetune",
    lr_scale: Annotated[Positive, OnlyWith("mode", "finetune")] = 0.3,
) -> Model:
    """Puts new heads on a finished model, for other tasks or other rows. With `features`, all else is frozen.

    `finetune` then trains everything at `lr_scale` times the rate: after the heads, so that their random start does
    not spoil the features (Kumar et al. 2022).
    """
    data = fitter.data
    old = cast(Model, fitter.source)
    with seeded(fitter.seed, "heads"):
        network = Inheriting.of(cast(Network, old.module), data.schema, data.train.rows)
    model = fitter.fit(Stage("heads", scope="head"), Model(data.schema, network))
    return fitter.fit(Stage("finetune", lr_scale=lr_scale), model) if mode == "finetune" else model
