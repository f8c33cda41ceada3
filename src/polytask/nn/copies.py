"""Runs a user's backbone, or a stage of it, with other weights, for the models in which each task has its own."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from polytask.core.errors import PolytaskError

OTHER_MODEL = "Or choose a model that shares the backbone, such as shared_bottom."
RECOMPUTES = (
    "This model runs the backbone with each task's own weights, and gradient checkpointing would recompute it with the "
    f"first task's. Turn that off. {OTHER_MODEL}"
)


class Copies(nn.Module):
    """Runs a module as one of `count` copies. The first is the module itself, and the others hold only weights.

    Those follow the module's weights until they are trained or loaded.
    """

    def __init__(self, backbone: nn.Module, count: int) -> None:
        super().__init__()
        self.copies_follow = count > 1
        self.backbones = nn.ModuleList([backbone, *(BackboneWeights(backbone) for _ in range(count - 1))])
        if count > 1:
            self.backbones = nn.ModuleList(map(nn.Sequential, self.backbones))  # the names that checkpoints have
            self.register_state_dict_pre_hook(Copies.update_copies)
            self.register_load_state_dict_post_hook(Copies._note_loading)

    def _backbone_and_copies(self) -> tuple[nn.Module, list["BackboneWeights"]]:
        modules: list[Any] = list(self.backbones)
        backbone, *copies = modules if len(modules) == 1 else (wrapper[0] for wrapper in modules)
        return backbone, copies

    def update_copies(self, *_: Any) -> None:
        backbone, copies = self._backbone_and_copies()
        for weights in copies if self.copies_follow else ():
            weights.follow(backbone)

    def _note_loading(self, incompatible: Any) -> None:
        self.copies_follow &= any("backbones.1." in key for key in incompatible.missing_keys)

    def run(self, copy: int, x: Any) -> Any:
        self.update_copies()
        if self.training and torch.is_grad_enabled():
            self.copies_follow = False
        backbone, copies = self._backbone_and_copies()
        return copies[copy - 1].run(backbone, x) if copy else backbone(x)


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
            raise PolytaskError("The backbone's layers have changed since they were copied. Build the model again.")
        for name, tensor in own.items():
            tensor.data.copy_(theirs[name].data)
            tensor.requires_grad_(theirs[name].requires_grad)

    def run(self, backbone: nn.Module, x: Any) -> Any:
        features = torch.func.functional_call(
            backbone, dict(self.named_parameters()) | dict(self.named_buffers()), (x,)
        )
        nodes = [leaf.grad_fn for leaf in tree_leaves(features) if getattr(leaf, "grad_fn", None)]
        if nodes and not self._has_trained:
            _require_no_recomputing(nodes)
            self._has_trained = True
        return features


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    """Returns the parameters, and the buffers that are saved with them."""
    saved = {id(value) for value in module.state_dict(keep_vars=True).values()}
    named = (*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False))
    return {name: tensor for name, tensor in named if id(tensor) in saved}


def _require_no_recomputing(waiting: list[Any]) -> None:
    """Refuses `torch.utils.checkpoint`, which is either a node of the graph or a hook on what nodes have saved."""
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
