"""Puts the forward pass, the losses and their gradient through `torch.compile`, for `compile=true`."""

from collections.abc import Callable

import torch

from polytask.core.errors import PolytaskError, first_line
from polytask.nn.network import Network
from polytask.training.batching.sampler import Step
from polytask.training.step import Objective, StepLoss


class CompiledObjective:
    """Serves batches of one size. With `cuda_graphs`, each step writes over the tensors that the one before gave."""

    def __init__(self, objective: Objective, cuda_graphs: bool) -> None:
        self.cuda_graphs = cuda_graphs
        mode = "reduce-overhead" if cuda_graphs else None
        self.compiled: Callable[..., StepLoss] = torch.compile(objective.forward, dynamic=False, mode=mode)

    def __call__(self, network: Network, step: Step) -> StepLoss:
        if self.cuda_graphs:
            torch.compiler.cudagraph_mark_step_begin()
        try:
            return self.compiled(network, step)
        except torch._dynamo.exc.TorchDynamoException as error:
            raise PolytaskError(
                f"compile=true failed: {first_line(error)}. It needs a C++ compiler, and on a GPU also Triton. "
                "Install those, or remove compile=true."
            ) from None
