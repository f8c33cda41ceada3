"""`data.sequences`."""

import numpy as np
import pandas as pd
import pytest
import torch
from logs import seen_before
from support import assert_export_matches, encoded_like, exported_inputs, network_for, prepared, quick_fit

from polytask import DataWarning, PolytaskError
from polytask.columns.sequences import POOLINGS
from polytask.core.embeddings import Embedded

SEEN = {"column": "seen", "like": "item"}


def test_the_newest_items_are_kept_in_order_with_their_repeats_and_the_items_own_slots():
    data = prepared(seen_before(200), targets="y", sequences=SEEN | {"length": 3})
    slot = {int(key): at for at, key in enumerate(data.schema.feature("item").categories, 1)}
    cells = [[100, 101, 102, 102, 103], "101|999", "[102, 101]", [], None]
    expected = [[slot[103], slot[102], slot[102]], [0, slot[101], -1], [slot[101], slot[102], -1], [-1] * 3, [-1] * 3]
    for cell, slots in zip(cells, expected, strict=True):
        rows = [{"item": 103, "seen": cell}]
        assert encoded_like(data, rows).tolist() == exported_inputs(data, rows).tolist() == [[slot[103], *slots]]


@pytest.mark.parametrize("mark", ["|", ",", " "])
def test_a_sequence_may_be_written_as_text(mark):
    frame = seen_before(200)
    frame.assign(seen=[mark.join(map(str, each)) for each in frame.seen]).to_csv("t.csv", index=False)
    assert (
        prepared("t.csv", targets="y", sequences=SEEN).fingerprint
        == prepared(frame, targets="y", sequences=SEEN).fingerprint
    )


def test_all_sequences_and_their_column_share_one_table_with_the_items_of_all():
    frame = seen_before(200).assign(liked=[[7, 100], [100]] * 100)
    data = prepared(frame, targets="y", sequences=[SEEN, {"column": "liked", "like": "item", "pooling": "mean"}])
    assert len({feature.categories for feature in data.transform.features}) == 1
    assert data.schema.feature("item").categories[-1] == "7"
    network = network_for(data.schema, data.train.rows, "ple")
    assert sum(isinstance(each, Embedded) for each in network.modules()) == 1


@pytest.mark.parametrize("name", POOLINGS)
def test_padding_gets_no_weight_and_an_empty_sequence_is_zero(name):
    torch.manual_seed(0)
    pooling = POOLINGS[name](2, 4, 3)
    for parameter in pooling.parameters():
        parameter.data.normal_()
    earlier, own = torch.randn(2, 4, 3, 3), torch.randn(2, 4, 3)
    is_filled = torch.tensor([[True, True, False], [True, False, False], [False, False, False]])
    pooled = pooling(earlier, own, is_filled)
    torch.testing.assert_close(pooling(earlier.where(is_filled, 50), own, is_filled), pooled)
    torch.testing.assert_close(pooled[:, :, 1], earlier[:, :, 0, 1])
    assert not pooled[:, :, 2].any()
    if name == "mean":
        torch.testing.assert_close(pooled[:, :, 0], earlier[:, :, :2, 0].mean(2))


@pytest.mark.parametrize(
    "settings",
    [
        {"encoder": {"sparse": True}, "max_categories": 4, "hash_buckets": 1000, "model": "single_task"},
        {},
        {"folds": 2},
        {"streaming": True, "trainer": {"precision": "bf16-mixed"}},
    ],
    ids=["sparse-hashed", "dense", "folds", "streamed-bf16"],
)
@pytest.mark.slow
def test_attention_finds_the_item_among_the_earlier_ones_and_exports(settings):
    frame = seen_before(3000)
    model = quick_fit(frame, "y", epochs=8, sequences=[SEEN], **settings)
    assert model.metrics["test"]["y"]["auc"] > 0.9
    assert_export_matches(model, pd.concat([frame[:9], pd.DataFrame({"item": [100], "seen": [[]]})]))
    assert model.explain(frame[:5])["y"]["seen"].abs().max() > 0.1


def test_attention_can_tell_the_newest_item():
    frame = seen_before(2000).assign(y=lambda rows: [int(each[-1] < 106) for each in rows.seen])
    assert quick_fit(frame, "y", epochs=5, sequences=[SEEN]).metrics["test"]["y"]["auc"] > 0.97


@pytest.mark.parametrize("model", ["ridge", "lightgbm"])
def test_other_models_see_how_often_each_item_occurs(model):
    frame = seen_before(400).assign(y=lambda rows: [int(100 in each) for each in rows.seen])
    assert quick_fit(frame, "y", sequences=[SEEN], model=model).metrics["test"]["y"]["auc"] > 0.99


def test_a_sequence_needs_a_categorical_column_that_has_its_items():
    frame = seen_before(200).assign(other=np.arange(200) % 3)
    for settings, message in (
        ({"sequences": ["seen"]}, "Say whose values"),
        ({"roles": {"seen": "sequence"}}, "Say whose values"),
        ({"sequences": SEEN, "numeric": "item"}, r"no categorical input \(numeric\)"),
        ({"sequences": SEEN | {"like": "y"}}, r"no categorical input \(label\)"),
        ({"sequences": SEEN | {"length": 10**6}}, "less than or equal to 1000"),
    ):
        with pytest.raises(PolytaskError, match=message):
            prepared(frame, targets="y", **settings)
    with pytest.warns(DataWarning, match="No item of the sequence 'seen'"):
        prepared(frame, targets="y", sequences=SEEN | {"like": "other"})
