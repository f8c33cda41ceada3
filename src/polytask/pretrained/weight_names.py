"""Renames a transformers model's weights for storing and for loading.

The library renames, splits and joins weights inside its models from one version to the next. What stays is how they are
named in published files, which every version reads. So that is how they are stored.
"""

import copy
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from polytask.pretrained.store import library, quiet_transformers


def published(model: Any, weights: Mapping[str, Tensor], extra: str) -> dict[str, Tensor]:
    """Renames the weights inside `model` as `save_pretrained` would write them."""
    renamed = library("transformers.core_model_loading", extra).revert_weight_conversion(model, dict(weights))
    tied = model.all_tied_weights_keys  # a safetensors file cannot hold one tensor under two names
    return {name: value.clone() if name in tied else value for name, value in renamed.items()}


def internal(model: Any, weights: Mapping[str, Tensor], extra: str) -> dict[str, Tensor]:
    """Renames weights from any names that the library knows to those inside `model`."""
    if weights.keys() <= model.state_dict().keys():
        return dict(weights)
    with quiet_transformers(extra):
        loaded, found = type(model).from_pretrained(
            None, config=copy.deepcopy(model.config), state_dict=dict(weights), output_loading_info=True
        )
    if found["missing_keys"]:
        raise ValueError(f"this version of transformers finds no weights for {min(found['missing_keys'])}")
    return dict(loaded.state_dict())
