from polytask.strategies import STRATEGIES, Traits
from polytask.trained.model import Model
from polytask.training.stage import Fitter, Stage


@STRATEGIES.register("joint")
@Traits(takes_init=True)
def joint(fitter: Fitter) -> Model:
    """Every step trains on all tasks."""
    return fitter.fit(Stage("joint"))
