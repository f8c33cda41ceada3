"""Runs a user's backbone with other weights, for the models in which each task has an encoder of its own."""

from typing import Any

import torch
from torch import Tensor, nn

from polytask.core.errors import PolytaskError

OTHER_MODEL = "Or choose a model that shares the backbone, such as shared_bottom."
RECOMPUTES = (
    "This model runs the backbone with each task's own weights, and gradient checkpointing would recompute it with the "
    f"first task's. Turn that off. {OTHER_MODEL}"
)


class BackboneWeights(nn.Module):
    """Holds a copy of a backbone's parameters and buffers, under the same names, and without its code.

    A deep copy of the module would not do: its hooks and closures would still refer to the original.
    """

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        if isinstance(backbone, torch.jit.ScriptModule | nn.DataParallel):
            raise PolytaskError(
                f"This model runs the backbone with each task's own weights, which a {type(backbone).__name__} does "
                f"not allow. Pass the plain module. {OTHER_MODEL}"
            )
        copies: dict[int, Tensor] = {}  # so that tied weights stay tied
        for name, tensor in _tensors(backbone).items():
            *path, leaf = name.split(".")
            holder: Any = self
            for part in path:
                holder = holder._modules.setdefault(part, nn.Module())
            if id(tensor) not in copies:
                copied = tensor.detach().clone()
                is_parameter = isinstance(tensor, nn.Parameter)
                copies[id(tensor)] = nn.Parameter(copied, tensor.requires_grad) if is_parameter else copied
            store = holder._parameters if isinstance(tensor, nn.Parameter) else holder._buffers
            store[leaf] = copies[id(tensor)]
        self._has_trained = False

    def follow(self, backbone: nn.Module) -> None:
        """Takes the backbone's present weights, and freezes what it has frozen."""
        own, theirs = _tensors(self), _tensors(backbone)
        if {name: value.shape for name, value in own.items()} != {name: value.shape for name, value in theirs.items()}:
            raise PolytaskError("The backbone's layers have changed since from_backbone copied them. Call it again.")
        for name, tensor in own.items():
            tensor.data.copy_(theirs[name].data)
            tensor.requires_grad_(theirs[name].requires_grad)

    def run(self, backbone: nn.Module, x: Any) -> Any:
        features = torch.func.functional_call(
            backbone, dict(self.named_parameters()) | dict(self.named_buffers()), (x,)
        )
        if not self._has_trained and getattr(features, "grad_fn", None):
            _require_no_recomputing(features)
            self._has_trained = True
        return features


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    """Returns the parameters, and the buffers that are saved with them."""
    saved = {id(value) for value in module.state_dict(keep_vars=True).values()}
    named = (*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False))
    return {name: tensor for name, tensor in named if id(tensor) in saved}


def _require_no_recomputing(features: Tensor) -> None:
    """Refuses `torch.utils.checkpoint`, which is either a node of the graph or a hook on what nodes have saved."""
    waiting: list[Any] = [features.grad_fn]
    seen = set(waiting)
    while waiting:
        node = waiting.pop()
        saved = (getattr(node, name) for name in dir(node) if name.startswith("_raw_saved_"))
        hooks = (getattr(tensor, "unpack_hook", None) for tensor in saved)
        if "Checkpoint" in node.name() or any("checkpoint" in getattr(hook, "__module__", "") for hook in hooks):
            raise PolytaskError(RECOMPUTES)
        following = {earlier for earlier, _ in node.next_functions if earlier is not None} - seen
        seen |= following
        waiting += following
