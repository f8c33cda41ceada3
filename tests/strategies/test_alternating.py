from dataclasses import replace

import pytest
import torch
from support import binary_tasks, fitter_for, prepared, quick_fit, random_rows, shop

from polytask import PolytaskError
from polytask.rows.schedules import OneTask
from polytask.strategies import STRATEGIES
from polytask.training.module import TrainingModule

SIZES = torch.tensor([400, 100, 25])


def schedule(power, batch_size=10):
    _, rows = random_rows(binary_tasks(3), 400)
    rows = replace(rows, observed=torch.arange(400)[:, None] < SIZES)
    return OneTask(rows, torch.ones(3, dtype=torch.bool), batch_size, 0, power)


def steps(each, epochs):
    return [each.step(epoch, index) for epoch in range(epochs) for index in range(each.steps)]


@pytest.mark.parametrize(
    ("power", "shares"), [(0.0, [1, 1, 1]), (1.0, [16, 4, 1]), (0.5, [4, 2, 1]), (None, [1, 1, 1])]
)
def test_task_frequencies_match_their_targets(power, shares):
    picked = torch.stack([tasks for _, tasks in steps(schedule(power), 120)]).float()
    assert (picked.sum(1) == 1).all()
    torch.testing.assert_close(picked.mean(0), torch.tensor(shares) / sum(shares), atol=0.015, rtol=0)
    assert power is not None or picked.argmax(1).tolist() == [step % 3 for step in range(len(picked))]


def test_a_small_task_is_reshuffled_at_each_pass():
    small = [rows for rows, tasks in steps(schedule(0.0), 3) if tasks[2]]
    passes = [torch.cat(small[at : at + 3]).tolist() for at in range(0, len(small) - 2, 3)]
    assert len(passes) > 10 and all(sorted(each) == list(range(25)) for each in passes)
    assert len(set(map(tuple, passes))) == len(passes)


def test_a_step_does_not_depend_on_which_were_asked_for_before():
    walked = schedule(0.0)
    expected = steps(walked, 4)[2 * walked.steps + 5][0]
    assert torch.equal(schedule(0.0).step(2, 5)[0], expected) and torch.equal(walked.step(2, 5)[0], expected)


def test_an_unpicked_tasks_own_parameters_and_moments_stay_bit_for_bit(monkeypatch):
    states = []

    def note(module, *_):
        own = [module.network.get_parameter(name) for name in module.network.owners]
        moments = [module.trainer.optimizers[0].state[each]["exp_avg"] for each in own]
        states.append(torch.cat([each.detach().reshape(2, -1) for each in own + moments], 1))

    monkeypatch.setattr(TrainingModule, "on_train_batch_end", note)
    fitter = fitter_for(prepared(shop(200), targets=["clicked", "spend"]), **{"trainer.max_epochs": 1})
    STRATEGIES["alternating"](fitter, sampling="round_robin")
    moved = (torch.stack(states).diff(dim=0) != 0).any(2).tolist()
    assert moved == [[step % 2 == 1, step % 2 == 0] for step in range(len(moved))]


def test_gradient_methods_are_refused_with_one_task_a_step():
    with pytest.raises(PolytaskError, match="one task a step"):
        quick_fit(shop(), ["clicked", "spend"], strategy="alternating", gradients="pcgrad")
