import pytest
import torch
from support import EVERY_KIND, assert_export_matches, fitter_for, prepared, quick_fit, shop

import polytask
from polytask.trained.modules.routed import Specialists
from polytask.training.stage import Stage


@pytest.mark.parametrize("scope", ["head", "private", "all"])
@pytest.mark.slow(but=["private"])
def test_no_validation_score_falls_and_the_report_is_that_of_the_saved_model(scope):
    shared = quick_fit(shop(), tasks=EVERY_KIND).metrics["val"]
    model = quick_fit(shop(), tasks=EVERY_KIND, strategy={"name": "finetune", "scope": scope}, run_dir="run")
    for name, figures in model.metrics["val"].items():
        before, after = (each.get("auc", each.get("r2")) for each in (shared[name], figures))
        assert after >= before
        if report := model.metrics["finetune"].get(name):
            assert report == {"before": before, "after": after, "kept": after > before}
    assert any(task["kept"] for task in model.metrics["finetune"].values())
    if scope == "all":
        assert_export_matches(polytask.load("run"), shop(9, 1))


def test_a_version_that_scores_worse_is_dropped(cli):
    shop().to_csv("shop.csv", index=False)
    words = "strategy=finetune strategy.first=alternating strategy.lr_scale=1000 trainer.max_epochs=4 logger=csv"
    status, output, _ = cli(
        "train", "data=table", "data.path=shop.csv", "data.targets=[spend]", "hydra.run.dir=run", *words.split()
    )
    report = polytask.load("run").metrics["finetune"]["spend"]
    assert status == 0 and not report["kept"] and report["after"] == report["before"]
    assert "before fine-tuning" in output and f"{report['before']:.4f}" in output


@pytest.mark.parametrize(
    ("model", "scope", "members"),
    [("ple", "head", 1), ("cgc", "private", 1), ("ple", "private", 5), ("single_task", "all", 1)],
)
def test_each_task_is_answered_by_its_own_version_in_as_few_networks_as_that_takes(model, scope, members):
    data = prepared(shop(200), targets=["tier"], task_column="city")
    fitter, inputs = fitter_for(data, model=model), data.train.rows.inputs
    shared = fitter.fit(Stage("joint", epochs=[1]))
    versions = [fitter.fit(Stage("own", tasks=[task], scope=scope, epochs=[1]), shared) for task in range(4)]
    kept = Specialists.of(shared, inputs)
    for task, version in enumerate(versions):
        kept = kept.with_own(task, version)
    assert len(kept.members) == members
    for task, version in enumerate(versions):
        rows = inputs.group == task
        assert torch.equal(kept.model.module(inputs)[:, rows], version.module(inputs)[:, rows])
        for name, old in shared.module.named_parameters():
            trains = {"head": name.startswith("heads"), "private": name in shared.module.owners, "all": True}[scope]
            moves = trains and not name.endswith("missing")  # no cell is
            assert torch.equal(old, version.module.get_parameter(name)) != moves, name


def test_refit_repeats_the_choices():
    model = quick_fit(shop(), ["clicked", "spend"], strategy={"name": "finetune", "scope": "all"}, refit=True)
    assert len(model.module.members) == 1 + sum(task["kept"] for task in model.metrics["finetune"].values())
