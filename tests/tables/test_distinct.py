"""Things that differ stay different: codes, classes, tasks and the names of columns."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import encoded_like, exported_inputs, no_warning, prepared, quick_fit, with_label, written

from polytask import DataWarning, PolytaskError

WHOLE = {"val": 0, "test": 0}
CODES = [
    ["007", "07", "7"],
    ["250.0", "250.00", "250", "V10", "E8"],
    ["007", "07", "7", "250.0", "250.00"],
    ["1.1", "1.10", "beta"],
    ["1e3", "1000", "x"],
]


@pytest.mark.parametrize("codes", CODES, ids=" ".join)
def test_spellings_of_one_number_are_different_categories(codes):
    with_label(x=codes).to_csv("t.csv", index=False)
    data, rows = prepared("t.csv", targets="y"), [{"x": code} for code in codes]
    slots = encoded_like(data, rows)
    assert sorted(slots[:, 0]) == list(range(1, len(codes) + 1))
    np.testing.assert_array_equal(exported_inputs(data, rows), slots)


def test_a_rare_code_does_not_borrow_its_twins_slot_and_a_real_number_is_its_plain_spelling():
    frame = with_label(x=["007", "12", "012"])
    frame.loc[0, "x"] = "7"
    data = prepared(frame, targets="y", split=WHOLE, min_count=2)
    assert encoded_like(data, {"x": ["7", "07"]}).tolist() == [[0], [0]]
    assert encoded_like(data, {"x": [12.0]}) == encoded_like(data, {"x": "12"}) != encoded_like(data, {"x": "012"})


def test_codes_that_all_read_as_numbers_are_kept_apart_by_their_name_or_pointed_out():
    frame = with_label(icd_code=["250.0", "250.00", "401.9"], icd=["250.0", "250.00", "401.9"])
    with pytest.warns(DataWarning, match=r"'250.0' and '250.00' are one.*data.categorical=\[icd\]"):
        assert prepared(frame, targets="y").schema.categorical == (4,)
    assert prepared(frame, targets="y", categorical="icd").schema.categorical == (4, 4)


def test_items_classes_and_tasks_keep_their_codes_too():
    frame = with_label(tags=["07|7", "7", "007|7"], code=["007", "07", "7", "7"], site=["01", "1", "001", "1", "1"])
    data = prepared(frame, targets="code", task_column="site", split=WHOLE)
    assert data.schema.lists == ((4, 3),)
    assert [data.schema.targets[0].classes[int(at)] for at in data.train.values[:, 0]] == frame.code.tolist()
    assert [data.schema.groups[at] for at in data.train.rows.inputs.group] == frame.site.tolist()


def test_a_test_file_may_spell_the_classes_otherwise():
    test = written("y,z\n1,10.0\n2,20.0\n")
    data = prepared(with_label(z=["10", "20", "30"]), tasks=[{"name": "z", "kind": "multiclass"}], test_path=test)
    assert data.schema.targets[0].classes == ("10", "20", "30") and data.test.values[:, 0].tolist() == [0, 1]


@pytest.mark.parametrize("use", ["input", "list", "label", "task"])
def test_case_and_spacing_merge_with_a_note_unless_verbatim(use):
    cells = ["New York", "new  york", "Oslo", "Rome"]
    frame = with_label(x=[f"{cell}|Oslo" for cell in cells] if use == "list" else cells, other=[1.5, 2.5, 3.5])
    settings = {"targets": "x" if use == "label" else "y", "task_column": "x" if use == "task" else None}

    def different(**more):
        schema = prepared(frame, **settings, **more, lists=["x"] * (use == "list")).schema
        slots = [*schema.categorical, *(slots for slots, _ in schema.lists), 1]
        return len(schema.groups or schema.targets[0].classes) or slots[0] - 1

    with pytest.warns(DataWarning, match=r"'New York' and 'new  york'.*data.verbatim=\[x\]"):
        assert different() == 3
    assert different(verbatim="x") == 4


def labels(cells, **settings):
    data = prepared(with_label(z=cells), targets="z", split=WHOLE, **settings)
    return data.schema.targets[0].classes, int(data.train.rows.observed.sum())


def test_na_is_a_class_among_codes_and_is_never_dropped_in_silence():
    with pytest.warns(DataWarning, match=r"'NA' in 40 rows.*data.missing=\[NA\]"):
        assert labels(["NA", "EU", "APAC"]) == (("APAC", "EU", "NA"), 120)
    with pytest.warns(DataWarning, match=r"'Na' in 40 rows.*data.verbatim=\[z\]"):
        assert labels(["Na", "K", "Cl"])[1] == 80
    with no_warning():
        assert labels(["NA", "EU", "APAC"], missing="NA")[1] == labels(["yes", "no", "NA"])[1] == 80
        assert labels(["Na", "K", "Cl"], verbatim="z") == (("Cl", "K", "Na"), 120)


def test_whole_numbers_as_classes_say_how_to_get_a_regression():
    with pytest.warns(DataWarning, match="'z' are taken as classes.*kind: regression"):
        labels([0, 1, 2])
    with no_warning():
        labels([0, 1])
        prepared(with_label(z=[0, 1, 2]), tasks=[{"name": "z", "kind": "multiclass"}])


@pytest.mark.parametrize("source", ["frame", "t.csv", "t.parquet", ["t.csv", "t.parquet"]], ids=str)
def test_b_and_capital_b_are_two_columns(source):
    frame = with_label(b=[1.5, 2.5, 9.5], B=[5.5, 3.5])
    frame.to_csv("t.csv", index=False)
    frame[["B", "y", "b"]].to_parquet("t.parquet")
    source = frame if source == "frame" else source
    data = prepared(source, targets="y")
    assert [(f.column, f.center > 3) for f in data.transform.features] == [("B", True), ("b", False)]
    rows = frame[["B", "b"]].to_dict("records")
    np.testing.assert_allclose(exported_inputs(data, rows), encoded_like(data, frame), rtol=1e-6)
    with pytest.raises(PolytaskError, match="lacks the model's column 'B'"):
        encoded_like(data, frame[["b"]])
    larger = prepared(source, tasks=[{"name": "t", "label": '"b" > "B"'}], split=WHOLE).train.values[:120, 0]
    assert larger.tolist() == (frame.b > frame.B).tolist()


def test_a_label_is_not_taken_for_the_input_that_differs_from_it_in_case():
    frame = with_label(b=[1.5, 2.5, 9.5], B=[5.5, 3.5, 4.5, 1.5])
    model = quick_fit(frame, ["B"], model="ridge")
    with pytest.raises(PolytaskError, match="lacks the model's column 'b'"):
        model.predict(frame[["B", "y"]])
    assert list(quick_fit(frame, ["b", "B"], model="ridge").predict(frame)) == ["b", "B"]


NAMES = ["price ${usd}", "${seed}", "${oc.env:HOME}", "${", "???", "null", "1.10", 'json:{"a": 1}', "a\\", "it's, [x"]


@pytest.mark.parametrize("name", [*NAMES, 0, 1.5, ("sales", "net"), pd.Timestamp("2024-01-31"), True], ids=str)
def test_a_frames_column_may_be_called_anything(name):
    frame = with_label(x=[1.5, 2.5, 9.5], z=[3, 4, 8, 1])
    frame.columns = pd.Index(["x", name, "y"], tupleize_cols=False, dtype=object)
    assert list(quick_fit(frame, name, model="ridge").metrics["test"]) == [str(name)]
    model = quick_fit(frame, tasks=[{"name": "y", "weight": name}], group=name, drop=[name], model="ridge")
    assert list(model.transform.columns) == ["x"]
    assert model.predict(frame, keep=name)[name].tolist() == frame[name].tolist()


@pytest.mark.slow
def test_names_on_the_command_line_and_in_a_file(cli):
    names = ["price ${usd}", "1.10", "true", "null", "???"]
    with_label(x=[1.5, 2.5, 9.5], **dict.fromkeys(names, (3.5, 4, 8, 1))).to_csv("t.csv", index=False)
    written(f"data: {{path: t.csv, targets: {json.dumps(names)}}}", "my.yaml")
    typed = ["data=table", "data.path=t.csv", f"data.targets=[{','.join(names)}]"]
    common = ["logger=csv", "trainer.max_epochs=1", "monitor=price ${usd}.r2", "weighting.eta={price ${usd}: 2}"]
    for folder, words in {"a": typed, "b": ["config=my.yaml"]}.items():
        status, _, error = cli("train", *words, *common, "hydra.run.dir=" + folder + "${seed}")
        assert status == 0, error
        assert list(json.loads(Path(f"{folder}0/metrics.json").read_text())["test"]) == names
    assert cli("train", "resume=a0", "trainer.max_epochs=2")[0] == 0
