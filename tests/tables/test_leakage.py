"""Held-out rows that share an id with training rows: what is said, and what is not."""

import shlex
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import EVERY_KIND, prepared, real_data, shop

from polytask import DataWarning
from polytask.config.composing import as_overrides, composed, settings_of, typed
from polytask.tables.catalogue import open_dataset
from polytask.tables.leakage import sample
from polytask.tables.leakage.pairs import likeness, pair_up
from polytask.tables.prepare import prepare
from polytask.tables.storage.prepared import load_dataset, save_dataset


def visits(patients=42, each=30, name="Nr", between=1.0, traits=True, seed=0):
    """Repeated measurements, in random order. `between` is the deviation of the patients' own scores."""
    rng = np.random.default_rng(seed)
    who = rng.permutation(np.repeat(np.arange(patients), each))
    frame = pd.DataFrame({name: who + 1, "jitter": rng.normal(size=len(who)), "day": rng.uniform(0, 180, len(who))})
    if traits:
        frame = frame.assign(age=rng.integers(40, 85, patients)[who], sex=rng.integers(2, size=patients)[who])
    return frame.assign(y=between * rng.normal(size=patients)[who] + rng.normal(0, 0.3, len(who)))


def said_by(action):
    with warnings.catch_warnings(record=True, action="always") as caught:
        action()
    return [text for each in caught if "data.split.by" in (text := str(each.message)) or "split is by time" in text]


def said(frame, **settings):
    return said_by(lambda: prepared(frame, **({} if "tasks" in settings else {"targets": "y"}), **settings))


def in_file(frame, name="t.csv"):
    frame.to_csv(name, index=False)
    return name


# A random split


def test_the_warning_has_the_counts_the_correlation_and_the_fix():
    frame = visits(300, 2, "subject#", between=0.6)
    data = prepared(frame, targets="y")
    shared = frame["subject#"][data.test.ids].isin(frame["subject#"][data.train.ids]).sum()
    (message,) = said(frame)
    assert 0 < shared < len(data.test) and f"{shared} of the {len(data.test)} test rows" in message
    assert float(message.partition("correlation ")[2][:4]) == pytest.approx(0.36 / (0.36 + 0.09), abs=0.05)
    assert "hold if you will predict for these same ids" in message
    assert message.endswith("data.split.by=group data.split.column='subject#'")
    assert not said(frame, split={"by": "group", "column": "subject#"})


WORDS = ["".join(letters) for letters in np.random.default_rng(0).choice(list("abcdefgh"), (600, 9))]
IDS = {
    "whole numbers": visits(),
    "no traits": visits(traits=False),
    "weak but for traits": visits(between=0.2),
    "codes": visits(traits=False).assign(Nr=lambda frame: "P" + frame.Nr.astype(str)),
    "names": visits().assign(Nr=lambda frame: np.take(WORDS, frame.Nr)),
    "names with two rows": visits(500, 2, traits=False).assign(Nr=lambda frame: np.take(WORDS, frame.Nr)),
    "weak with three rows": visits(500, 3, between=0.2, traits=False),
    "long numbers": visits(traits=False).assign(Nr=lambda frame: 10**18 + frame.Nr),
    "numbered by diagnosis": visits().assign(y=lambda frame: frame.Nr > 21),
    "classes": visits().assign(y=lambda frame: pd.qcut(frame.y, 4, list("abcd")).astype(str)),
    "gaps": visits().pipe(lambda frame: frame.mask(np.random.default_rng(0).random(frame.shape) < 0.2)),
}


@pytest.mark.parametrize("as_file", [False, True], ids=["frame", "file"])
@pytest.mark.parametrize("case", IDS)
def test_an_id_is_found_without_help_from_its_name(case, as_file):
    (message,) = said(in_file(IDS[case]) if as_file else IDS[case])
    assert message.startswith("Column 'Nr' looks like an id,")


def test_a_name_makes_up_for_few_values():
    assert said(visits(8, name="PatientNo", traits=False)) and not said(visits(8, traits=False))


def test_an_id_counts_whether_or_not_it_is_an_input():
    assert "data.drop does not prevent this" in said(visits(), drop="nr")[0]
    frame = visits(1900, 1, "patient")
    frame = pd.concat([frame, frame[:170].assign(day=200.5)]).assign(
        patient=lambda frame: "P" + frame.patient.astype(str)
    )
    assert "patient" in prepared(frame, targets="y").left_out and "'patient'" in said(frame)[0]


def test_dropping_an_id_that_gives_the_label_away_is_not_advised():
    frame = visits(between=10).assign(copy=lambda frame: frame.y + frame.jitter / 100)
    with pytest.warns(DataWarning) as caught:
        prepared(frame, targets="y")
    first, second = (str(each.message) for each in caught)
    assert "'Nr' looks like an id" in first and "'copy' gives 'y' away" in second


def test_several_ids_get_one_warning():
    frame = visits(name="patient_id").assign(chart=lambda frame: "C" + (frame.patient_id * 37 % 43).astype(str))
    (message,) = said(frame)
    assert message.startswith("Column 'patient_id' looks like an id (as does 'chart')")


def test_a_long_table_is_sampled_by_value(monkeypatch):
    """Of 500 rows drawn from 40,000, only about 3 pairs would share an id."""
    monkeypatch.setattr(sample, "ROWS", 500)
    frame = visits(20_000, 2, traits=False)
    assert "'Nr'" in said(frame)[0] and not said(frame.assign(Nr=np.arange(len(frame)) * 7))


def test_each_task_s_own_file_is_looked_at():
    first = in_file(visits(traits=False).drop(columns="Nr").rename(columns={"y": "z"}), "a.csv")
    tasks = [{"name": "z", "path": first}, {"name": "y", "path": in_file(visits(seed=1), "b.csv")}]
    assert "similar 'y'" in said(None, tasks=tasks)[0]


def ordinary(seed):
    """Columns that each decide a label, and are no ids."""
    rng = np.random.default_rng(seed)
    sizes = {"town": 30, "hour": 24, "years": 70, "job": 15, "price": 700, "band": 35, "school": 6}
    drawn = {name: rng.integers(size, size=2000) for name, size in sizes.items()}
    effects = {name: rng.normal(size=sizes[name])[drawn[name]] for name in ("town", "job", "school")}
    effects |= {name: drawn[name] / sizes[name] * 3 for name in ("years", "price", "band")}
    effects["hour"] = np.sin(drawn["hour"] * np.pi / 12)
    effects["job"] *= 0.2
    labels = {f"y_{name}": effect + rng.normal(0, 0.3, 2000) for name, effect in effects.items()}
    texts = {"town": np.take(WORDS, drawn["town"]), "band": [f"{'ABCDEFG'[at // 5]}{at % 5}" for at in drawn["band"]]}
    derived = {"born": 2020 - drawn["years"], "adult": drawn["years"] > 17, "north": drawn["town"] % 2}
    return pd.DataFrame(drawn | texts | derived | labels), list(labels)


@pytest.mark.parametrize("named", [True, False], ids=["named", "nameless"])
@pytest.mark.parametrize("seed", range(3))
def test_categories_and_counts_that_predict_the_label_are_no_ids(seed, named):
    frame, labels = ordinary(seed)
    if not named:
        frame.columns = [name if name in labels else f"c{at}" for at, name in enumerate(frame.columns)]
    assert not said(in_file(frame) if seed else frame, tasks=labels)


def test_an_ordinary_name_outweighs_an_id_s_ending():
    assert said(visits(name="site_id", traits=False)) and not said(visits(name="city_id", traits=False))


@pytest.mark.parametrize("shape", [(42, 30), (600, 2), (10, 100)])
def test_ids_whose_labels_do_not_go_together_get_no_warning(shape):
    frame = visits(*shape, "patient_id", between=0)
    frame["rare"] = frame.index.isin([*frame.index[frame.patient_id == 1][:2], 5, 6, 7])
    assert not said(frame.assign(skewed=np.exp(10 * frame.y)), tasks=["y", "rare", "skewed"])


def test_the_task_column_explains_what_it_can():
    frame = visits(20, 60, "patient_id").assign(sample_id=lambda frame: frame.patient_id * 10 + frame.index % 10)
    assert said(frame.drop(columns="patient_id")) and not said(frame, task_column="patient_id")
    assert not said(frame, task_column="patient_id", group="patient_id", test_path=in_file(frame))


def test_the_shop_is_quiet():
    assert not said(shop(), tasks=EVERY_KIND) and not said(shop(), tasks=EVERY_KIND, group="city")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "column"),
    [
        pytest.param("movielens", "user_id", marks=real_data("ml-100k")),
        pytest.param("hillstrom", None, marks=real_data("hillstrom")),
        pytest.param("school", None, marks=real_data("school")),
        ("census", None),
    ],
)
def test_published_tables(name, column):
    opened = open_dataset(settings_of(composed([f"data={name}"])).data, {})
    named = [message.rpartition("=")[2] for message in said_by(lambda: prepare(*opened))]
    assert named == ([column] if column else [])


NAMES = ["subject#", "患者 编号", "a,b", "owner's no", 'the "id"', "[x]", "null", "007", "$HOME; x", "a=b", "é`x`"]


@pytest.mark.parametrize("name", NAMES)
def test_the_fix_can_be_pasted(name):
    (message,) = said(visits(20, 10, name))
    words = shlex.split(message[message.index("data.split.by=group") :], comments=True)
    split = settings_of(composed(as_overrides(typed(["data=table", *words])))).data["split"]
    assert (split["by"], split["column"]) == ("group", name)


def test_the_correlation_is_that_of_the_pairs_taken_both_ways():
    frame = visits(200, 2, between=0.3).assign(y=lambda frame: frame.y.mask(frame.index < 30))
    table = np.array([rows.y for _, rows in frame.groupby("Nr") if rows.y.notna().all()])
    same, neighbours = pair_up(frame.Nr.to_numpy(float))
    expected = np.corrcoef(table.ravel(), table[:, ::-1].ravel())[0, 1]
    assert likeness(frame[["y"]].to_numpy(), same).correlation == pytest.approx([expected])
    assert set(frame.Nr.to_numpy()[neighbours.second] - frame.Nr.to_numpy()[neighbours.first]) == {1}


# data.group


def test_data_group_is_said_to_be_no_split_once():
    (message,) = said(visits(6), group="nr")
    assert message.startswith("Column 'Nr' looks like an id") and "data.group does not keep groups apart" in message


def test_data_group_without_ranking_metrics_gets_a_note():
    numbers = visits(between=0)
    frame = numbers.assign(y=pd.cut(numbers.y, 3, labels=["red", "green", "blue"]).astype(str))
    (message,) = said(frame, group="Nr")
    assert message.startswith("No task has ranking metrics") and message.endswith("data.split.column=Nr")
    assert not said(numbers, group="Nr")
    assert not said(frame, group="Nr", split={"by": "group", "column": "nr"})


# The user's own files


BY_GROUP = {"split": {"by": "group", "column": "Nr"}}


@pytest.mark.parametrize("settings", [{}, {"group": "Nr"}, BY_GROUP], ids=["found", "declared", "split"])
@pytest.mark.parametrize(("key", "noun"), [("test_path", "test"), ("val_path", "validation")])
def test_groups_in_two_files_are_counted(key, noun, settings):
    frame = visits()
    held = frame[frame.Nr > 32].assign(Nr=lambda frame: frame.Nr.astype(float))  # as pandas writes a column with gaps
    (message,) = said(frame[frame.Nr <= 35], **{key: in_file(held)}, **settings)
    assert f"'Nr' with held-out rows: 3 of the 10 in the {noun} file (90 of its 300 rows)" in message


def test_files_that_share_no_group_leave_only_the_random_validation_rows():
    frame = visits().assign(Nr=lambda frame: frame.Nr.mask(frame.index % 50 == 0))
    is_held = (frame.Nr > 35) | (frame.index == 0)
    test_path = in_file(frame[is_held])
    assert not said(frame[~is_held], test_path=test_path, **BY_GROUP)
    assert not said(frame[~is_held], test_path=test_path, split={"val_from": "test"})
    assert "validation rows have an id" in said(frame[~is_held], test_path=test_path)[0]


def test_a_dropped_id_need_not_be_in_the_test_file():
    test_path = in_file(visits(seed=1).drop(columns="Nr"))
    assert "validation rows" in said(visits(), test_path=test_path, drop="Nr")[0]


# A time split


BY_TIME = {"split": {"by": "time", "column": "day"}}


def test_a_test_file_must_be_later():
    frame = visits().assign(day=lambda frame: pd.Timestamp("2024-01-01") + pd.to_timedelta(frame.day // 1, "D"))
    training, held = frame[frame.day <= "2024-05-01"], frame[frame.day >= "2024-04-28"]
    (message,) = said(training, test_path=in_file(held), **BY_TIME)
    assert f"{(held.day <= '2024-05-01').sum()} of the {len(held)} rows of the test file" in message
    assert not said(training, test_path=in_file(held[held.day > "2024-05-01"]), **BY_TIME)


def test_unseen_ids_are_counted_and_stored():
    frame = visits(200, 6, "user_id", between=0).assign(day=lambda frame: frame.day + frame.user_id)
    frame = frame.assign(ward=np.where(frame.day > 330, "new", "old"), order_id=frame.index, y=frame.y > 0)
    data = prepared(frame, targets="y", group="ward", **BY_TIME)
    training, test = frame.iloc[data.train.ids], frame.iloc[data.test.ids]
    expected = {name: 1 - test[name].isin(training[name]).mean() for name in ("ward", "user_id")}
    assert data.unseen_ids == pytest.approx(expected) and all(0 < share < 1 for share in expected.values())
    save_dataset(Path(), data)
    assert load_dataset(Path())[0].unseen_ids == data.unseen_ids
    assert prepared(frame, targets="y").unseen_ids == {}
    assert prepared(frame, targets="y", split={**BY_TIME["split"], "test": 0}).unseen_ids == {}
