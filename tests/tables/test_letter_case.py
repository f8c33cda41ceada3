"""Codes and ids that differ in case stay apart, and words that differ in case are one."""

import numpy as np
import pandas as pd
import pytest
from support import encoded_like, exported_inputs, prepared, quick_fit

import polytask
from polytask import PolytaskError

APART = [
    ["BB", "Bb", "bb"],
    ["RRYY", "RrYy", "rryy", "RRyy"],
    ["AAA", "Aaa", "BAA", "Baa"],
    ["x7Q", "X7q", "X7Q"],
    ["mW", "MW", "kW"],
    ["Co", "CO", "Fe"],
    ["A", "a", "B", "b"],
]
ONE = [
    ["Lima", "LIMA", "lima"],
    ["red", "Red", "RED"],
    ["US", "us", "Us"],
    ["NY", "ny"],
    ["M", "m"],
    ["No", "NO"],
    ["PhD", "PHD", "phd"],
    ["McDonald", "MCDONALD", "Mcdonald"],
    ["Shop3", "SHOP3", "shop3"],
]


def with_codes(codes, rows=240):
    rng = np.random.default_rng(0)
    picked = rng.integers(0, len(codes), rows)
    return pd.DataFrame({"code": np.array(codes)[picked], "x": rng.normal(size=rows), "y": 10.0 * picked + 0.5})


def counts_in_each_place(codes):
    """How many categories, list items, classes and tasks they make."""
    frame = with_codes(codes)
    frame = frame.assign(items=[[code] for code in frame.code], label=frame.code, shop=frame.code)
    schema = prepared(frame, targets="label", task_column="shop").schema
    features = [schema.feature("code"), schema.feature("items")]
    return {*(len(feature.categories) for feature in features), len(schema.targets[0].classes), len(schema.groups)}


@pytest.mark.parametrize("codes", APART, ids=" ".join)
def test_codes_stay_apart(codes):
    assert counts_in_each_place(codes) == {len(codes)}


@pytest.mark.parametrize("spellings", ONE, ids=" ".join)
def test_a_word_is_one_in_any_case(spellings):
    assert counts_in_each_place([*spellings, "other"]) == {2}


def test_a_rare_spelling_of_a_letter_is_a_slip():
    assert counts_in_each_place(["A"] * 15 + ["B"] * 15 + ["a"]) == {2}


def test_codes_and_words_share_a_column_in_training_prediction_and_export():
    data = prepared(with_codes(["BB", "Bb", "bb", "Lima", "LIMA"]), targets="y")
    new = pd.DataFrame({"code": ["BB", "Bb", " bb", "Lima", "lima"], "x": 0.0})
    slots = encoded_like(data, new)
    assert len(np.unique(slots[:4], axis=0)) == 4 and (slots[3] == slots[4]).all()
    np.testing.assert_allclose(exported_inputs(data, new.to_dict("records")), slots, rtol=1e-6)


def test_an_id_in_another_case_is_unknown():
    frame = with_codes(["k3Z", "pQ1", "7Hd"])
    data = prepared(frame, targets="y", drop="x")
    assert encoded_like(data, {"code": ["k3Z", "K3z"]}).astype(bool).ravel().tolist() == [True, False]
    with pytest.raises(PolytaskError, match="'K3z'"):
        quick_fit(frame, "y", task_column="code", model="ridge").predict({"code": "K3z", "x": 0})


def test_groups_that_differ_in_case_are_split_and_scored_apart():
    users = [f"{start}{number}" for start in ("qR", "Qr") for number in range(20)]
    frame = with_codes(users, 600)
    data = prepared(frame, targets="y", group="code", split={"by": "group", "column": "code", "test": 0.4})
    tested, trained = (set(frame.code[part.ids]) for part in (data.test, data.train))
    assert set(data.test.user_names) == tested and tested.isdisjoint(trained)
    assert {user.swapcase() for user in tested} & trained


def test_history_keeps_ids_apart_and_names_together():
    log = pd.DataFrame({"user": ["k3z", "K3Z", "Maria", "MARIA", "k3z"], "item": list("abcde"), "at": range(5)})
    seen = polytask.history(log, of="item", by="user", time="at", name="seen").seen
    assert list(map(list, seen)) == [[], [], [], ["c"], ["a"]]


@pytest.mark.parametrize(
    ("keys", "known", "unknown"),
    [(["pq1", "PQ1", "rs2"], "pq1", "Pq1"), (["k3Z", "pQ1", "7Hd"], "pQ1", "Pq1"), (["07", "7", "8"], "7", "007")],
)
def test_a_key_finds_the_same_row_whatever_rows_come_with_it(keys, known, unknown):
    side = pd.DataFrame({"code": keys, "size": [1.5, 2.5, 4.5]})
    data = quick_fit(with_codes(keys), "y", join=[{"path": side, "key": "code"}], drop="code", model="ridge")
    for asked in ([unknown], [unknown, known]):
        rows = pd.DataFrame({"code": asked, "x": 0.0})
        assert np.isnan(encoded_like(data, rows)[:, 0]).tolist() == [True, False][: len(asked)]
        assert np.isnan(exported_inputs(data, rows.to_dict("records"))[0, 0])


def test_the_ngrams_of_a_verbatim_text_keep_their_case():
    frame = with_codes(["Polish the lens", "polish the lens"])
    new = {"code": ["Polish the lens", "polish the lens"], "x": [0, 0]}
    exact, loose = (quick_fit(frame, "y", text="code", verbatim=names, model="ridge") for names in (["code"], []))
    assert exact.predict(new).y.diff()[1] > 0.9 and loose.predict(new).y.diff()[1] == 0
