"""The neural studies of the MMoE, PLE and CLS papers, from the presets in conf/experiment/.

python benchmarks/papers.py [mmoe] [mmoe_synthetic] [ple] [cls_census] [cls_movielens] [cls_million] [cls_correlations]
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd
import yaml
from common import FIGURES, SEEDS, header, main, row, run, spread, train
from matplotlib.figure import Figure

from polytask import load
from polytask.core.presets import CONF

Curves = Mapping[str, Mapping[str, Sequence[Path]]]  # panel: line: its runs


def rival(experiment: str, model: str, *shape: str) -> list[str]:
    """A preset's data and training, with another model. The preset's own model settings would not fit it."""
    preset = yaml.safe_load((CONF / "experiment" / f"{experiment}.yaml").read_text())
    groups = [f"{key.partition('/')[2]}={name}" for each in preset.pop("defaults") for key, name in each.items()]
    rest = [
        f"{group}.{key}={value}" for group, keys in preset.items() if group != "model" for key, value in keys.items()
    ]
    shape = ("tower=[8]", "activation=relu", "dropout=0", *shape)
    return [*groups, *rest, f"model={model}", *(f"model.{each}" for each in shape)]


def tests(*words: str) -> list[dict]:
    return [train(*words, f"seed={seed}").metrics["test"] for seed in SEEDS]


def mmoe() -> None:
    header("group", "task", "paper's MMoE, mean AUC", "our MMoE", "our shared bottom")
    for group, data, published in ((1, "census_mmoe", (0.9359, 0.9927)), (2, "census_education", (0.8826, 0.9924))):
        arms = (["experiment=mmoe_census"], rival("mmoe_census", "shared_bottom", "hidden=[128]"))
        found = [tests(*arm, f"data={data}") for arm in arms]
        for task, figure in zip(found[0][0], published, strict=True):
            row([group, task, figure, *(spread(test[task]["auc"] for test in arm) for arm in found)])


def ple() -> None:
    header("", "income AUC", "never_married AUC")
    row(["the paper", 0.9522, 0.9945])
    for title, words in (("`experiment=ple_census`", ["experiment=ple_census"]), ("default settings", [])):
        found = tests(*words)
        row([title, *(spread(test[task]["auc"] for test in found) for task in found[0])])


def _cls_arms(experiment: str, plain: str, width: int) -> dict[str, list[str]]:
    layers = f"hidden=[{width},{width},{width}]"
    return {
        "single_task": rival(experiment, "single_task", f"hidden={plain}"),
        "shared_bottom": rival(experiment, "shared_bottom", f"hidden={plain}"),
        "cross_stitch": rival(experiment, "cross_stitch", "hidden=[32,16,8]"),
        "mmoe": rival(experiment, "mmoe", "experts=8", "hidden=[4]"),
        "ple": rival(experiment, "ple", "hidden=[16]"),
        "cls0": rival(experiment, "cls0", layers),
        "cls": [f"experiment={experiment}"],
    }


def cls_census() -> None:
    tasks, metrics, found = ("income", "never_married"), ("auc", "f1", "accuracy"), {}
    header("model", *(f"{task} {metric}" for task in tasks for metric in metrics), "MCV of auc", "MCV of f1")
    for name, words in _cls_arms("cls_census", "[32,16,8]", 32).items():
        found[name] = runs = tests(*words)
        cells = [spread(test[task][metric] for test in runs) for task in tasks for metric in metrics]
        sums = [fmean(sum(test[task][metric] for task in tasks) for test in runs) for metric in metrics[:2]]
        row([f"`{name}`", *cells, *(f"{each:.4f}" for each in sums)])
    header("F1 of CLS less that of MMoE, in points", "the paper", "ours")
    for task, claim in zip(tasks, (7.87, 1.19), strict=True):
        gains = (100 * (a[task]["f1"] - b[task]["f1"]) for a, b in zip(found["cls"], found["mmoe"], strict=True))
        row([task, claim, spread(gains, 2)])


def cls_movielens() -> None:
    header("model", "like AUC", "age MSE")
    row(["the paper's CLS", 0.642, 0.0047])
    for name, words in _cls_arms("cls_movielens", "[128,64,32]", 16).items():
        runs = tests(*words)
        row([f"`{name}`", spread(test["like"]["auc"] for test in runs), spread((t["age"]["mse"] for t in runs), 5)])


def _seeded(*words: str) -> list[Path]:
    return [run(*words, "patience=1000", f"seed={seed}", f"data.seed={seed}") for seed in SEEDS]


def mmoe_synthetic() -> None:
    """The shared bottom's 113 units give it as many weights as 8 experts of 16 with their towers."""
    arms = {
        "shared_bottom": rival("mmoe_synthetic", "shared_bottom", "hidden=[113]"),
        "omoe": rival("mmoe_synthetic", "omoe", "experts=8", "hidden=[16]"),
        "mmoe": ["experiment=mmoe_synthetic"],
    }
    common = ("data.rows=20000", "trainer.max_epochs=20")
    _curves(
        "mmoe_synthetic",
        {
            f"correlation {p}": {
                name: _seeded(*words, *common, f"data.correlation={p}") for name, words in arms.items()
            }
            for p in (1.0, 0.9, 0.5)
        },
    )


def cls_million() -> None:
    arms = {
        "shared_bottom": rival("cls_synthetic", "shared_bottom", "hidden=[256,128,64]"),
        "mmoe": rival("cls_synthetic", "mmoe", "experts=8", "hidden=[16]"),
        "cls": ["experiment=cls_synthetic"],
    }
    _curves("cls_million", {"correlation 0.6": {name: _seeded(*words) for name, words in arms.items()}})


def cls_correlations() -> None:
    arms = {
        "mmoe": rival("cls_synthetic", "mmoe", "experts=8", "hidden=[4]"),
        "cls": ["experiment=cls_synthetic", "model.hidden=[8,8,8]"],
    }
    common = ("data.rows=120000", "trainer.max_epochs=20")
    _curves(
        "cls_correlations",
        {
            f"correlation {p}": {
                name: _seeded(*words, *common, f"data.correlation={p}") for name, words in arms.items()
            }
            for p in (0.2, 0.5, 0.8, 1.0)
        },
    )


def _curves(name: str, panels: Curves) -> None:
    """Validation MSE by epoch, as the mean and the range over seeds; and a table of the test MSE."""
    figure = Figure((1.5 + 2.6 * len(panels), 3), layout="constrained")
    header("test MSE", *(f"`{line}`" for line in next(iter(panels.values()))))
    for axes, (title, lines) in zip(
        figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], panels.items(), strict=True
    ):
        for line, folders in lines.items():
            histories = [pd.read_csv(folder / "stages/joint/history.csv") for folder in folders]
            errors, epochs = np.array([h.filter(like="val/mse/").mean(axis=1) for h in histories]), histories[0].epoch
            axes.plot(epochs, errors.mean(0), label=line)
            axes.fill_between(epochs, errors.min(0), errors.max(0), alpha=0.15)
        axes.set(title=title, xlabel="epoch", yscale="log")
        axes.xaxis.get_major_locator().set_params(integer=True)
        finals = (
            [load(folder).metrics["summary"]["test"]["mean"]["mse"] for folder in each] for each in lines.values()
        )
        row([title, *map(spread, finals)])
    figure.axes[0].set_ylabel("validation MSE")
    figure.axes[-1].legend(frameon=False)
    figure.savefig(FIGURES / f"{name}.png", dpi=90)
    print(f"\n![Validation error by epoch](figures/{name}.png)")


if __name__ == "__main__":
    main(mmoe, mmoe_synthetic, ple, cls_census, cls_movielens, cls_million, cls_correlations)
