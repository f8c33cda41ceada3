import torch
from torch import Tensor

from polytask.objectives import WEIGHTINGS, TaskLosses, Weighting


@WEIGHTINGS.register("random")
class RandomWeights(Weighting):
    """Lin, Ye, Zhang and Tsang 2022: sum_k w_k L_k, with w = softmax(z) and z ~ N(0, I) drawn at every step.

    The softmax is over the tasks present. The logs show the weights' expected value.
    """

    def forward(self, losses: TaskLosses) -> Tensor:
        z = torch.randn_like(losses.values) if self.training else torch.zeros_like(losses.values)
        return z.masked_fill(~losses.present, -1e9).softmax(0) * losses.values
