"""One file per way to order training (`strategy=`). A strategy is a function from a learner to a Predictor."""

from polytask.core.registry import Registry
from polytask.predictor import Predictor

STRATEGIES: Registry[Predictor] = Registry("strategy", __name__)
