from torch import Tensor

from polytask.core.settings import Positive, Strength
from polytask.objectives.gradients.base import GRADIENTS, from_torchjd
from polytask.objectives.gradients.double_sampling import DoubleSampling


@GRADIENTS.register("modo")
class MoDo(DoubleSampling):
    """Moves its weights one step towards those of MGDA (Chen, Fernando, Ying and Chen 2023).

        w = the projection onto the simplex of w - gamma (J J'^T + rho I) w,    and the result is J^T w.

    Departure: J' is from the step before, where the paper draws a second batch. So a step needs only one Jacobian,
    and J' is one update old.
    """

    def __init__(self, *, gamma: Positive = 0.001, rho: Strength = 0.1) -> None:
        super().__init__()
        self.gamma, self.rho = gamma, rho

    def step(self, products: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
        weighting = from_torchjd("MoDoWeighting", gamma=self.gamma, rho=self.rho)
        weighting._ensure_state(products)
        weighting._lambda = start  # TorchJD has no argument for it
        weights = weighting(products)
        return weights, weights
