"""Registers the kinds of module that a stored model may hold."""

from torch import nn

from polytask.core.registry import Registry

# `Module(schema, *, settings)` maps Inputs to outputs [O, B], and keeps its name and settings in `settings`.
MODULES: Registry[nn.Module] = Registry("module", __name__, "polytask.predictor.modules")
