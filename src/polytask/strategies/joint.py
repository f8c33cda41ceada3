from polytask.predictor import Predictor
from polytask.stage import Learner, Stage
from polytask.strategies import STRATEGIES, Traits


@STRATEGIES.register("joint")
@Traits(takes_init=True)
def joint(learner: Learner) -> Predictor:
    """Every step trains on all tasks."""
    return learner.fit(Stage("joint"))
