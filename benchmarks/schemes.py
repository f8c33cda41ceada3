"""The learning schemes, each beside plain training of the same model, over three seeds.

    python benchmarks/schemes.py [ensembles] [semi_supervised] [transfer] [rotated] [meta] [optimiser]

Exits with 1 if one misses its target.
"""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import pandas as pd
import torch
from common import SEEDS, header, main, plain, row, run, spread, train_plain

from polytask.config.composing import composed, settings_of
from polytask.nn.adapters import Adapter, Descent
from polytask.objectives.distances import DISTANCES
from polytask.strategies._family import Family
from polytask.tables.catalogue import open_dataset
from polytask.tables.datasets.census import census
from polytask.tables.prepare import prepare
from polytask.training.fitter import LightningFitter

OWN_VALIDATION = ("data.split.val_from=train", "data.split.val=0.2")  # it comes out of the few labelled rows
SINE = ("data=sinusoid", "model=shared_bottom", "model.hidden=[40]", "model.tower=[40]", "encoder.bins=0")


def _census(seed: int, labelled: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Some rows of the training file, and the rest."""
    rows = pd.read_parquet(census()["path"]).sample(frac=1, random_state=seed)
    return rows[:labelled], rows[labelled:]


def _on_census(labelled: int, unlabelled: int, *words: str) -> list[dict[str, Any]]:
    found = []
    for seed in SEEDS:
        few, rest = _census(seed, labelled)
        frames = {"path": few} | ({"unlabelled_path": rest[:unlabelled]} if unlabelled else {})
        about = f"{labelled} and {unlabelled}"
        found.append(train_plain(*words, *OWN_VALIDATION, f"seed={seed}", frames=frames, about=about).metrics)
    return found


def _table(arms: Mapping[str, Sequence[dict[str, Any]]], *metrics: str) -> None:
    cells = [(task, metric) for task in next(iter(arms.values()))[0]["test"] for metric in metrics]
    header("", *(f"{task} {metric}" for task, metric in cells), "epochs")
    for title, runs in arms.items():
        figures = (spread(each["test"][task][metric] for each in runs) for task, metric in cells)
        row([f"`{title}`", *figures, round(fmean(each["train"]["epochs"] for each in runs)) or ""])


def ensembles() -> None:
    """Census, cut to 5,000 rows."""
    arms = [f"model=ple strategy={name}" for name in ("joint", "ensemble", "bagging", "adaboost")]
    arms += [f"model=ridge strategy={name}" for name in ("joint", "bagging", "adaboost")] + ["model=random_forest"]
    _table({arm: _on_census(5000, 0, *arm.split()) for arm in arms}, "auc", "accuracy")


def semi_supervised() -> None:
    """1% of census's training rows keep their labels, and the other 99% lose them."""
    arms = [f"strategy={name}" for name in ("joint", "self_training", "co_training")]
    _table({arm: _on_census(1995, 10**6, arm) for arm in arms}, "auc", "accuracy")


def transfer() -> None:
    """Income from 500 labelled rows. The source learned education and marriage on 50,000 others, never income."""
    task = ("data.tasks=[{name:income,positive:50000+.}]", "data.drop=[instance_weight,education,marital_status]")
    arms = {"strategy=joint": _on_census(500, 0, *task)}
    for mode in ("features", "finetune"):
        arms[f"strategy=transfer strategy.mode={mode}"] = runs = []
        for seed in SEEDS:
            few, rest = _census(seed, 500)
            source = run(
                *plain("data=census_education", f"seed={seed}"), frames={"path": rest[:50_000]}, about="source"
            )
            words = ("strategy=transfer", f"strategy.source={source}", f"strategy.mode={mode}", f"seed={seed}")
            runs.append(train_plain(*task, *words, *OWN_VALIDATION, frames={"path": few}, about="500").metrics)
    arms["strategy=pretrain"] = _on_census(500, 50_000, *task, "strategy=pretrain")
    _table(arms, "auc", "log_loss")


def rotated() -> bool:
    """The default distance is the best, and gains 10 points over the source alone. None does worse than that."""
    header("", "target accuracy", "source accuracy (validation rows)")
    common, means = ("data=rotated_mnist", "encoder=conv", "model=shared_bottom", "strategy=domain_adaptation"), {}
    for arm in ("gamma=0", *(f"distance={name}" for name in DISTANCES.names())):
        runs = [train_plain(*common, f"strategy.{arm}", f"seed={seed}").metrics for seed in SEEDS]
        target, source = ([each[split]["digit"]["accuracy"] for each in runs] for split in ("test", "val"))
        row([f"`strategy.{arm}`", spread(target, 3), spread(source, 3)])
        means[arm] = fmean(target)
    default = means[f"distance={settings_of(composed(common)).strategy['distance']}"]
    return default == max(means.values()) >= means["gamma=0"] + 0.1 and means["gamma=0"] == min(means.values())


def meta() -> bool:
    """On sinusoids, MAML's error after adapting is at most half that of joint training with the same adaptation."""
    header("held-out tasks", "training", "MSE before adapting", "after adapting on 10 rows")
    arms = {"joint": ["strategy.inner_steps=0"], "MAML": [], "first-order MAML": ["strategy.first_order=true"]}
    errors = {}
    for data, common in (("sinusoids", SINE), ("schools", ("data=school", "model=shared_bottom"))):
        for title, words in arms.items():
            runs = [train_plain(*common, "strategy=maml", *words, f"seed={seed}").metrics["meta"] for seed in SEEDS]
            before, after = ([_mse(each[key]) for each in runs] for key in ("before", "after"))
            row([data, title, spread(before, 3), spread(after, 3)])
            errors[data, title] = fmean(after)
    return errors["sinusoids", "MAML"] <= errors["sinusoids", "joint"] / 2


def _mse(figures: dict[str, Any]) -> float:
    return next(iter(figures["targets"].values()))["mse"]


class Adam(Adapter):
    def __init__(self, *, steps: int, rate: float) -> None:
        super().__init__()
        self.steps, self.rate = steps, rate

    def forward(self, gradients: torch.Tensor, state: Any) -> tuple[torch.Tensor, Any]:
        step, mean, square = state or (1, 0, 0)
        mean, square = 0.9 * mean + 0.1 * gradients, 0.999 * square + 0.001 * gradients.square()
        update = -self.rate * mean / (1 - 0.9**step) / ((square / (1 - 0.999**step)).sqrt() + 1e-8)
        return update, (step + 1, mean, square)


def optimiser() -> None:
    """100 steps on 20 rows of each unseen sinusoid, from the same random weights. Rates are chosen on validation tasks."""
    settings = settings_of(composed([*SINE, "strategy=learned_optimizer"]))
    learner = LightningFitter(prepare(*open_dataset(settings.data, {})), settings, None)
    family = Family(learner, settings.strategy["held_out"], settings.strategy["shots"])
    fitted = learner.data.train.take(torch.cat(family.test.supports))
    tests = (family._held_out(family.test.tasks, fitted, spare_rows=False), family.test)
    found: dict[str, list[list[float]]] = {}
    for seed in SEEDS:
        network = train_plain(*SINE, "strategy=learned_optimizer", f"seed={seed}").module.network
        rules = {"learned": network.adapter}
        for title, kind in (("SGD", Descent), ("Adam", Adam)):
            grid = [kind(steps=network.adapter.steps, rate=10 ** (power / 4)) for power in range(-12, 1)]
            rules[title] = min(grid, key=lambda rule: _mse(family.val.metrics(network, rule)))
        for title, rule in rules.items():
            found.setdefault(title, []).append([_mse(each.metrics(network, rule)) for each in tests])
    header("optimiser", "MSE on the 20 rows", "on the task's other rows")
    for title, runs in found.items():
        row([title, *(spread(each, 3) for each in zip(*runs, strict=True))])


if __name__ == "__main__":
    main(ensembles, semi_supervised, transfer, rotated, meta, optimiser)
