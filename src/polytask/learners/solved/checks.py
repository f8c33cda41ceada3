"""Tries the module of a user's learner as soon as it is fitted, so that a mistake in it gets a message."""

import torch

from polytask.core.batch import Inputs
from polytask.core.errors import PolytaskError, first_line
from polytask.learners.solved.base import Solved
from polytask.trained.modules import MODULES

TRIED_ROWS = 101


@torch.no_grad()
def require_sound(solved: Solved, inputs: Inputs) -> None:
    module, name = solved.module.eval(), type(solved.module).__name__
    if type(module).__module__.startswith("polytask."):  # the contract tests try those, and some are slow to build
        return
    inputs = inputs.take(slice(TRIED_ROWS))
    outputs, expected = module(inputs), [solved.schema.offsets[-1], inputs.rows]
    if list(outputs.shape) != expected:
        raise PolytaskError(
            f"{name}.forward must return [outputs, rows], here {expected}, and returned {list(outputs.shape)}."
        )
    if not outputs.isfinite().all():
        raise PolytaskError(
            f"{name}.forward returned outputs that are not finite. Keep shares from 0 and 1, as "
            "target.outputs_for_mean(target.away_from_limits(means, 1e-4)) does."
        )
    try:
        with torch.random.fork_rng(devices=[]):
            loaded = MODULES.build(vars(module)["settings"], solved.schema)
        loaded.load_state_dict(module.state_dict())
    except (KeyError, TypeError, RuntimeError) as error:
        raise PolytaskError(
            f"{name} cannot be built again from its `settings` ({first_line(error)}). "
            "They must hold its name in MODULES and every keyword argument, and those must fix its tensors' shapes."
        ) from None
    if not torch.allclose(loaded.eval()(inputs), outputs):
        raise PolytaskError(
            f"{name} would predict otherwise once it is saved. Only buffers and parameters are stored: "
            "keep what it has fitted with register_buffer."
        )
