"""Defines what training and saving ask of a layer that fine-tunes a pretrained model."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

Weights = dict[str, Tensor]


class Tuned(nn.Module):
    """Holds the pretrained model as `model`, and its `lr` and `warmup` in `tuning`."""

    tuning: dict[str, Any]

    def __init__(self) -> None:
        super().__init__()
        self.register_load_state_dict_pre_hook(_take_stored_names)

    def load_pretrained(self) -> None:
        raise NotImplementedError

    def pretrained_parameters(self) -> list[nn.Parameter]:
        raise NotImplementedError

    def freeze_lower_layers(self) -> None:
        raise NotImplementedError

    def stored_names(self, weights: Weights) -> Weights:
        """Renames the weights of `model` to names that outlast a version of its library."""
        raise NotImplementedError

    def own_names(self, weights: Weights) -> Weights:
        """Reverses `stored_names`."""
        raise NotImplementedError


def tuned_backbones(module: nn.Module) -> list[Tuned]:
    return [layer for layer in module.modules() if isinstance(layer, Tuned)]


def with_stored_names(module: nn.Module, state: Weights) -> Weights:
    """Returns a state of `module` in which each backbone's weights have their `stored_names`."""
    return _renamed(module, state, lambda layer, weights: layer.stored_names(weights))


def with_own_names(module: nn.Module, state: Weights, prefix: str = "") -> Weights:
    """Reverses `with_stored_names`. `load_state_dict` does this by itself."""
    return _renamed(module, state, lambda layer, weights: layer.own_names(weights), prefix)


def _renamed(
    module: nn.Module, state: Weights, rename: Callable[[Tuned, Weights], Weights], prefix: str = ""
) -> Weights:
    renamed = copy.copy(state)  # a `state_dict` also has its modules' versions as an attribute
    for path, layer in module.named_modules(prefix=prefix.rstrip("."), remove_duplicate=False):
        if isinstance(layer, Tuned):
            start = f"{path}.model.".lstrip(".")
            own = {name.removeprefix(start): renamed.pop(name) for name in state if name.startswith(start)}
            renamed |= {start + name: value for name, value in rename(layer, own).items()}
    return renamed


def _take_stored_names(layer: nn.Module, state: Weights, prefix: str, *_: Any) -> None:
    renamed = with_own_names(layer, state, prefix)
    state.clear()
    state.update(renamed)
