import pytest
import torch
from support import assert_export_matches, quick_fit, shop

import polytask

OLD, NEW = shop().drop(columns=["bought", "tier"]), shop(300, 1).drop(columns=["clicked", "spend"])
NEW = NEW.assign(city=NEW.city.replace("Oslo", "Lagos"), tags=NEW.tags.str.replace("a", "z"))


def trunk(model):
    return {name: each for name, each in model.module.state_dict().items() if name.startswith("architecture.")}


@pytest.mark.parametrize("settings", [{"model": "ple"}, {"model": "single_task", "encoder": {"sparse": True}}])
def test_features_stay_as_they_were_under_new_heads_and_a_grown_vocabulary(settings):
    source = quick_fit(OLD, ["clicked", "spend"], run_dir="old", **settings)
    model = quick_fit(NEW, ["tier", "bought"], strategy={"name": "transfer", "source": "old", "mode": "features"})
    torch.testing.assert_close(trunk(model), trunk(source), rtol=0, atol=0)
    assert [task.name for task in model.schema.tasks] == ["tier", "bought"]
    before, after = ({f.column: f.categories for f in each.transform.features} for each in (source, model))
    assert after["city"] == (*before["city"], "lagos") and after["tags"] == (*before["tags"], "z")
    assert model.predict(NEW).equals(model.predict(NEW.replace({"city": {"Lagos": "never seen"}})))
    old, new = (each.module.encoder.parts["categorical"] for each in (source, model))
    slots = torch.tensor(old.slots)[:, None] - 1
    assert torch.equal(old(slots), new(slots))


@pytest.mark.slow
def test_fine_tuning_moves_everything_and_gives_a_model_like_any_other():
    source = quick_fit(OLD, ["clicked", "spend"], run_dir="old")
    model = quick_fit(
        NEW, ["tier", "bought"], epochs=20, strategy={"name": "transfer", "source": "old", "lr_scale": 2}, run_dir="new"
    )
    assert not any(torch.equal(each, trunk(source)[name]) for name, each in trunk(model).items())
    assert not model.predict(NEW).equals(model.predict(NEW.replace({"city": {"Lagos": "never seen"}})))
    assert model.metrics["val"]["tier"]["auc"] > 0.7
    assert_export_matches(polytask.load("new"), NEW[:9])
    again = quick_fit(OLD, ["spend"], task_column="clicked", strategy={"name": "transfer", "source": "new"}, refit=True)
    assert again.predict(OLD).spend.notna().all()


def test_a_missing_or_unfit_source_is_refused():
    quick_fit(OLD, ["clicked", "spend"], model="ridge", run_dir="linear")
    for source, message in ((None, "strategy.source=RUN_DIR"), ("linear", "not a single network")):
        with pytest.raises(polytask.PolytaskError, match=message):
            quick_fit(NEW, ["tier"], strategy={"name": "transfer", "source": source})


@pytest.mark.slow
def test_pretraining_reads_unlabelled_rows_and_no_label():
    def denoised(frame, folder):
        strategy = {"name": "pretrain", "epochs": 6}
        quick_fit(
            frame[:100],
            ["spend"],
            6,
            strategy=strategy,
            unlabelled_path=frame,
            split={"val": 0, "test": 0},
            run_dir=folder,
        )
        return torch.load(f"{folder}/stages/denoise/last.ckpt")

    first, second = denoised(OLD, "a"), denoised(OLD.assign(spend=OLD.spend[::-1].to_numpy()), "b")
    del first["state_dict"]["purpose"], second["state_dict"]["purpose"]  # which has the labels' mean
    torch.testing.assert_close(first["state_dict"], second["state_dict"])
    losses = [row["train/loss"] for row in first["callbacks"]["History"]["rows"]]
    assert losses[-1] < 0.9 * losses[0] and first["polytask"]["counters"][0] == 6 * 700
