from typing import Annotated, cast

from pydantic import AfterValidator, Field

from polytask.core.errors import PolytaskError
from polytask.core.seeds import seeded
from polytask.core.settings import Count, Strength
from polytask.nn.network import Network
from polytask.objectives.distances import DISTANCES, DomainGap, compared
from polytask.strategies import STRATEGIES, Traits
from polytask.trained.model import Model
from polytask.training.stage import Fitter, Stage


@STRATEGIES.register("domain_adaptation")
@Traits(needs_network=True, reads_target_rows=True)
def domain_adaptation(
    fitter: Fitter,
    *,
    distance: Annotated[str, AfterValidator(lambda name: DISTANCES[name] and name)] = "mmd",
    gamma: Strength | None = None,
    epochs: Count = 50,
    rows: Annotated[int, Field(ge=2)] = 128,
) -> Model:
    """Trains on the labelled source rows, and then for `epochs` more with a penalty that draws the domains together.

    That is gamma times a distance between the features and predicted classes of `rows` source and target rows.
    The second stage keeps its last weights: validation rows are the source's, and cannot show a gain on the target.
    """
    source, target = fitter.data.train.rows.inputs, fitter.data.target
    if target is None:
        raise PolytaskError(
            "strategy=domain_adaptation needs rows from where the model will be used. Set data.target_path."
        )
    model = fitter.fit(Stage("source"))
    with seeded(fitter.seed, "distance"):
        measure = DISTANCES[distance](compared(cast(Network, model.module), source.take(slice(2))).shape[1])
    gamma = measure.usual_gamma if gamma is None else gamma
    penalties = [DomainGap(measure, gamma, source, target, rows)] if gamma else []
    return fitter.fit(Stage("aligned", penalties=penalties, epochs=[epochs]), model)
