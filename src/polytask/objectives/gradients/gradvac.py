import torch
from torch import Tensor

from polytask.core.settings import Share
from polytask.objectives.gradients.base import GRADIENTS, GradientMethod, from_torchjd


@GRADIENTS.register("gradvac")
class GradVac(GradientMethod):
    """Turns each gradient towards the others until their cosine is the usual one (Wang, Tsvetkov, Firat and Cao 2021).

    Where the cosine c of g_i and g_j is below its moving average t, which then becomes (1 - beta) t + beta c,

        g_i += |g_i| (t sqrt(1 - c^2) - c sqrt(1 - t^2)) / (|g_j| sqrt(1 - t^2)) g_j,

    and the results are summed. A pair has one average for all shared parameters, where the paper also tries one a layer.
    """

    def __init__(self, *, beta: Share = 0.5) -> None:
        super().__init__()
        self.beta = beta

    def combine(self, matrix: Tensor, tasks: list[int], losses: Tensor) -> Tensor:
        gramian = (matrix @ matrix.T).cpu().double()
        targets = self.memory("targets", [max(tasks) + 1] * 2, like=gramian)
        pairs = torch.tensor(tasks)[:, None], torch.tensor(tasks)
        # TorchJD keeps its targets by row, and so is lent those of this step's tasks.
        weighting = from_torchjd("GradVacWeighting", beta=self.beta)
        weighting._ensure_state(len(tasks), gramian.dtype)
        weighting._phi_t = targets[pairs]
        weights: Tensor = weighting(gramian / gramian.trace().clamp_min(1e-300))  # its epsilon suits lengths near 1
        targets[pairs] = weighting._phi_t
        return weights.to(matrix) @ matrix
