"""The optimiser, the gradient methods and sharing within stages, on a user's own backbone."""

import copy

import lightning
import pytest
import torch
from backbone_runs import batches, module_for, trainer_for
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner
from own_loaders import PIXEL_TASKS, ROW_TASKS, convolutions, fitted, mlp, pictures, splits, whole
from torch import nn
from torch.utils.checkpoint import checkpoint
from torchjd.aggregation import IMTLG

import polytask
from polytask import MultiTaskModule, PolytaskError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:lightning")

X, LABELS = BATCH = whole(splits()["train"])
PICTURES = whole(splits(pictures)["train"])


def on_rows(backbone, **settings):
    return MultiTaskModule.from_backbone(backbone, tasks=ROW_TASKS, example=BATCH, **settings)


def flat_gradient(loss, tensors):
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, tensors, retain_graph=True)])


def count_backward_rows(backbone):
    rows = []

    def watch(module, inputs, output):
        output.register_hook(lambda gradient: rows.append(len(gradient)))

    backbone[0].register_forward_hook(watch)
    return rows


def test_the_backbone_has_its_own_rate_and_norms_and_biases_do_not_decay():
    backbone = mlp(norm=True)
    module = on_rows(backbone, optimizer={"lr": 0.01, "backbone_lr": 0.0002})
    (trainer := trainer_for(1)).fit(module, splits()["train"])
    of = {
        weight: (own["lr"], own["weight_decay"])
        for own in trainer.optimizers[0].param_groups
        for weight in own["params"]
    }
    tower = module.network.heads.towers.layers[0]
    assert [of[weight] for weight in backbone.parameters()] == [(0.0002, 0.1), *[(0.0002, 0)] * 3]
    assert (of[tower.weight], of[tower.bias]) == ((0.01, 0.1), (0.01, 0))


def test_a_frozen_layer_stays_bit_for_bit_with_its_statistics():
    backbone = nn.Sequential(mlp(norm=True).requires_grad_(False), nn.Linear(16, 16))
    before = copy.deepcopy(backbone)
    fitted(backbone=backbone, strategy={"name": "finetune", "scope": "all"})
    torch.testing.assert_close(backbone[0].state_dict(), before[0].state_dict(), atol=0, rtol=0)
    assert not backbone[1].weight.equal(before[1].weight)
    assert [weight.requires_grad for weight in backbone.parameters()] == [False] * 4 + [True] * 2


def test_a_method_on_the_parameters_gives_torchjds_gradient_and_leaves_the_heads_theirs():
    plain, module = on_rows(mlp()), on_rows(mlp(), gradients="imtl")
    module.training_step(BATCH).backward()
    total = plain.training_step(BATCH)
    shared = list(plain.network.encoder.parameters())
    expected = IMTLG()(torch.stack([flat_gradient(loss, shared) for loss in plain._loss.own]))
    torch.testing.assert_close(
        torch.cat([weight.grad.flatten() for weight in module.network.encoder.parameters()]), expected
    )
    of_heads = torch.cat([weight.grad.flatten() for weight in module.network.heads.parameters()])
    torch.testing.assert_close(of_heads, flat_gradient(total, list(plain.network.heads.parameters())))


def test_a_method_on_the_features_passes_their_combined_gradient_through_the_backbone_once():
    backbone, reference, features = mlp(), mlp(), []
    plain, module = on_rows(reference), on_rows(backbone, gradients={"name": "imtl", "wrt": "features"})
    reference.register_forward_hook(lambda *call: features.append(call[2]))
    passes = count_backward_rows(backbone)
    module.training_step(BATCH).backward()
    plain.training_step(BATCH)
    combined = IMTLG()(torch.stack([flat_gradient(loss, features) for loss in plain._loss.own]))
    features[0].backward(combined.view_as(features[0]))
    torch.testing.assert_close(backbone[0].weight.grad, reference[0].weight.grad)
    assert passes == [64]


def test_with_a_loader_for_each_task_a_method_passes_each_batch_through_the_backbone_once():
    backbone = mlp()
    module, passes = on_rows(backbone, gradients="pcgrad"), count_backward_rows(backbone)
    module.training_step({"sign": (X[:5], LABELS["sign"][:5]), "size": (X[:7], LABELS["size"][:7])}).backward()
    assert sorted(passes) == [5, 7]


def test_cross_stitch_mixes_copies_of_the_stages():
    stages = convolutions()
    module = MultiTaskModule.from_backbone(
        list(stages), tasks=PIXEL_TASKS, example=PICTURES, model="cross_stitch"
    ).eval()
    sharing = module.network.encoder.sharing
    torch.testing.assert_close(sharing(PICTURES[0]), [stages(PICTURES[0])] * 2)  # the columns start as the backbone
    trainer_for(1).fit(module.train(), splits(pictures)["train"])
    columns = [PICTURES[0]] * 2
    for stage, copies, stitch in zip(stages, sharing.eval().stages, sharing.stitches, strict=True):
        second = copy.deepcopy(stage)
        second.load_state_dict(copies.backbones[1][0].state_dict())
        first, other = stage(columns[0]), second(columns[1])
        columns = [row[0] * first + row[1] * other for row in stitch.weight]
    torch.testing.assert_close(sharing(PICTURES[0]), columns)
    assert not first.allclose(other)


def test_mtan_masks_the_shared_stages_for_each_task():
    stages = convolutions()
    module = MultiTaskModule.from_backbone(stages, tasks=PIXEL_TASKS, example=PICTURES, model="mtan").eval()
    sharing = module.network.encoder.sharing
    for task, found in enumerate(sharing(PICTURES[0])):
        shared, own = PICTURES[0], []
        for stage, attention in zip(stages, sharing.attentions, strict=True):
            shared = stage(shared)
            x = torch.cat([shared, *(nn.functional.avg_pool2d(earlier, 2) for earlier in own)], 1)
            for layer, activation in ((attention.hidden.layers[0], torch.relu), (attention.logits, torch.sigmoid)):
                x = activation(nn.functional.conv2d(x, layer.weight[task, :, :, None, None], layer.bias[task]))
            own = [x * shared]
        torch.testing.assert_close(found, own[0])


@pytest.mark.parametrize("model", ["cross_stitch", "mtan"])
def test_a_model_within_stages_is_saved_and_loaded(model, tmp_path):
    trained = fitted(splits(pictures), convolutions(), PIXEL_TASKS, model=model, gradients="pcgrad", run_dir=tmp_path)
    loaded = polytask.load(tmp_path, backbone=list(convolutions()))
    torch.testing.assert_close(loaded.predict(PICTURES[0]), trained.predict(PICTURES[0]))
    with pytest.raises(PolytaskError, match="model.hidden would have no effect"):
        fitted(splits(pictures), convolutions(), PIXEL_TASKS, model={"name": model, "hidden": [4]})


def test_under_a_users_trainer_a_checkpoint_is_loaded_with_only_the_backbone(tmp_path):
    module, trainer = on_rows(mlp(norm=True), model="mmoe", weighting="uncertainty"), trainer_for(1)
    trainer.fit(module, splits()["train"])
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    loaded = MultiTaskModule.load_from_checkpoint(tmp_path / "last.ckpt", backbone=mlp(norm=True))
    torch.testing.assert_close(loaded(X), module(X))
    with pytest.raises(
        PolytaskError, match=r"another backbone or head: 0.weight is \[16, 3\] there, and \[8, 3\] here"
    ):
        MultiTaskModule.load_from_checkpoint(tmp_path / "last.ckpt", backbone=mlp(8, norm=True))
    loaded.predictor().save(tmp_path / "saved")
    torch.testing.assert_close(polytask.load(tmp_path / "saved", backbone=mlp(norm=True)).predict(X), module(X))


def test_the_tuner_finds_a_rate_that_training_then_uses_and_leaves_the_weights(tmp_path):
    module, trainer = module_for(optimizer="sgd"), trainer_for(4, default_root_dir=tmp_path)
    before = copy.deepcopy(module.network.state_dict())
    rate = Tuner(trainer).lr_find(module, batches(), num_training=30, max_lr=1e30, min_lr=1e-30).suggestion()
    torch.testing.assert_close(module.network.state_dict(), before)
    assert module.lr == rate
    module.lr = 0.03
    trainer.fit(module, batches())
    trainer_for(4).fit(untuned := module_for(optimizer={"name": "sgd", "lr": 0.03}), batches())
    torch.testing.assert_close(module(X), untuned(X))


def test_a_users_logger_gets_the_cosines_between_the_tasks_gradients(tmp_path):
    trainer_for(1, logger=CSVLogger(tmp_path)).fit(module_for(), batches())
    assert "step/cosine/a/b" in next(tmp_path.rglob("metrics.csv")).read_text()


def test_a_backbone_that_allows_one_backward_pass_trains_without_the_cosines():
    class Recomputing(nn.Linear):
        def forward(self, x):
            return checkpoint(super().forward, x.requires_grad_(), use_reentrant=True)

    assert fitted(backbone=Recomputing(3, 8), epochs=4).metrics["test"]["sign"]["auc"] > 0.9


def test_a_data_module_gives_its_loaders():
    class Data(lightning.LightningDataModule):
        def setup(self, stage):
            self.loaders = splits()

        def train_dataloader(self):
            return self.loaders["train"]

        def val_dataloader(self):
            return self.loaders["val"]

    found = fitted(Data()).metrics
    assert found["val"] == fitted().metrics["val"] and found["test"]["sign"]["rows"] == 0


def test_a_method_on_features_that_no_two_tasks_share_is_warned_of():
    module = on_rows(mlp(), gradients={"name": "pcgrad", "wrt": "features"})
    with pytest.warns(polytask.DataWarning, match="sees no conflict"):
        module.training_step({name: (X, labels) for name, labels in LABELS.items()})
