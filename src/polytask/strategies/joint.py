from polytask.strategies import STRATEGIES, Traits
from polytask.trained.model import Model
from polytask.training.stage import Fitter, Stage


@STRATEGIES.register("joint")
@Traits(takes_init=True, takes_loaders=True)
def joint(fitter: Fitter) -> Model:
    """Trains on all tasks in every step."""
    return fitter.fit(Stage("joint"))
