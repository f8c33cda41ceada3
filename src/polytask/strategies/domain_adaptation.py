from typing import Annotated, cast

from pydantic import AfterValidator, Field

from polytask.core.errors import PolytaskError
from polytask.core.seeds import seeded
from polytask.core.settings import Count, Strength
from polytask.nn.network import Network
from polytask.objectives.distances import DISTANCES, DomainGap, compared
from polytask.predictor import Predictor
from polytask.stage import Learner, Stage
from polytask.strategies import STRATEGIES, Traits


@STRATEGIES.register("domain_adaptation")
@Traits(needs_network=True, reads_target_rows=True)
def domain_adaptation(
    learner: Learner,
    *,
    distance: Annotated[str, AfterValidator(lambda name: DISTANCES[name] and name)] = "mmd",
    gamma: Strength | None = None,
    epochs: Count = 50,
    rows: Annotated[int, Field(ge=2)] = 128,
) -> Predictor:
    """A stage on the labelled source rows, then `epochs` more with gamma times a distance between the features and
    predicted classes of source and target rows, taken on `rows` of each at every step.

    The second stage keeps its last weights: validation rows are the source's, and cannot show a gain on the target.
    """
    source, target = learner.data.train.rows.inputs, learner.data.target
    if target is None:
        raise PolytaskError(
            "strategy=domain_adaptation needs rows from where the model will be used. Set data.target_path."
        )
    model = learner.fit(Stage("source"))
    with seeded(learner.seed, "distance"):
        measure = DISTANCES[distance](compared(cast(Network, model.module), source.take(slice(2))).shape[1])
    gamma = measure.usual_gamma if gamma is None else gamma
    penalties = [DomainGap(measure, gamma, source, target, rows)] if gamma else []
    return learner.fit(Stage("aligned", penalties=penalties, epochs=[epochs]), model)
