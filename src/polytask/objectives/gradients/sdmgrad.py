from torch import Tensor

from polytask.core.settings import Count, Positive, Strength
from polytask.objectives.gradients.base import GRADIENTS, from_torchjd
from polytask.objectives.gradients.double_sampling import DoubleSampling


@GRADIENTS.register("sdmgrad")
class SDMGrad(DoubleSampling):
    """Takes a direction that lowers every loss and stays near the mean gradient g_0 (Xiao, Ban and Ji 2023).

    The result is (J^T w + lam g_0) / (1 + lam). Its squared length, estimated with J J'^T, is minimised over the
    simplex by `steps` of projected descent with momentum, which start from the last w.

    Departure: J' is from the step before, and J also gives the result, where the paper draws a batch for each of the
    three. So a step needs only one Jacobian.
    """

    def __init__(self, *, lam: Strength = 0.3, steps: Count = 20, lr: Positive = 5.0) -> None:
        super().__init__()
        self.lam, self.steps, self.lr = lam, steps, lr

    def step(self, products: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
        weighting = from_torchjd("SDMGradWeighting", lambda_=self.lam, n_iter=self.steps, lr=self.lr)
        weighting._ensure_state(products)
        weighting._w = start  # TorchJD has no argument for it
        weights = weighting(products)
        return weighting._w, weights
