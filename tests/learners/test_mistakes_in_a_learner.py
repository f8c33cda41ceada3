"""What goes wrong in a first learner of one's own is named, with its fix."""

from dataclasses import dataclass

import pytest
import torch
from support import quick_fit, shop

from polytask import PolytaskError
from polytask.learners import LEARNERS, MODULES, Learner, Solved


class Level(torch.nn.Module):
    def __init__(self, schema, *, mistake: str):
        super().__init__()
        self.mistake, self.level = mistake, torch.zeros(1, 1)
        self.settings = {"name": "level"} | ({} if mistake == "settings" else {"mistake": mistake})

    def forward(self, inputs):
        outputs = self.level.expand(1, inputs.rows)
        return {"shape": outputs.T, "infinite": outputs / 0}.get(self.mistake, outputs)


@dataclass(kw_only=True)
class Mistaken(Learner):
    mistake: str = ""

    def takes(self, task):
        return True

    def solve(self, problem):
        module = Level(problem.schema, mistake=self.mistake)
        module.level = torch.ones(1, 1)
        return Solved(module, problem.schema)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("shape", r"must return \[outputs, rows\]"),
        ("infinite", "away_from_limits"),
        ("settings", "every keyword argument"),
        ("attribute", "register_buffer"),
    ],
)
def test_the_message_has_the_fix(mistake, message, monkeypatch):
    monkeypatch.setitem(MODULES._discover(), "level", Level)
    monkeypatch.setattr(LEARNERS, "_entries", dict(LEARNERS._discover()))
    LEARNERS.register("mistaken")(Mistaken)
    with pytest.raises(PolytaskError, match=message):
        quick_fit(shop(100), "spend", model={"name": "mistaken", "mistake": mistake})
