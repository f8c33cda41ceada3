"""FAMO, against Algorithm 1 of its paper, worked with autograd and torch's Adam."""

import pandas as pd
import pytest
import torch
from support import binary_tasks, quick_fit, shop

import polytask
from polytask.objectives import WEIGHTINGS, TaskLosses


def test_the_gradient_and_the_logits_follow_the_paper():
    torch.manual_seed(0)
    famo, present = WEIGHTINGS["famo"](binary_tasks(3), gamma=0.01), torch.ones(3, dtype=torch.bool)
    logits = torch.zeros(3, requires_grad=True)
    adam = torch.optim.Adam([logits], lr=0.025, weight_decay=0.01)
    for _ in range(30):
        losses = (torch.rand(3) + 0.1).requires_grad_()
        after, z = losses.detach() * (1 - 0.2 * torch.rand(3)), logits.softmax(0)
        expected = (z.detach() * losses.log()).sum() / (z / losses).sum().detach()
        found = famo(TaskLosses(losses, present)).sum()
        torch.testing.assert_close(*(torch.autograd.grad(total, losses)[0] for total in (found, expected)))
        (logits.grad,) = torch.autograd.grad(z, logits, losses.detach().log() - after.log())
        adam.step()
        famo.end_step(TaskLosses(losses.detach(), present), TaskLosses(after, present))
        torch.testing.assert_close(famo.logits, logits.detach())

    before, present = famo.logits.clone(), torch.tensor([True, False, True])
    famo.end_step(TaskLosses(losses.detach() * present, present), TaskLosses(after * present, present))
    assert (famo.logits != before).tolist() == present.tolist()


@pytest.mark.slow
def test_it_sees_only_what_the_step_changed_and_resumes_exactly(monkeypatch):
    famo, seen = WEIGHTINGS["famo"], []
    end_step = famo.end_step
    monkeypatch.setattr(famo, "end_step", lambda self, *losses: (seen.append(losses), end_step(self, *losses)))
    settings = {"targets": ["clicked", "spend"], "weighting": "famo", "model.dropout": 0.3}
    quick_fit(shop(), optimizer={"lr": 1e-12}, epochs=1, **settings)
    assert len(seen) > 5 and all(torch.allclose(before.values, after.values) for before, after in seen)

    quick_fit(shop(), run_dir="parts", epochs=1, **settings)
    resumed = polytask.fit(shop(), resume="parts", trainer={"max_epochs": 2}, verbose=False)
    pd.testing.assert_frame_equal(resumed.predict(shop()), quick_fit(shop(), **settings).predict(shop()), rtol=1e-9)
