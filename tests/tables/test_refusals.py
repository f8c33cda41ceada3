"""A mistake is refused with its real cause, and is not turned into a model."""

import errno
import os
import shutil
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
from support import prepared, quick_fit, shop, with_label, written

import polytask
from polytask import DataWarning, PolytaskError
from polytask.config.composing import as_overrides, composed, typed, values_of
from polytask.tables.io.database import database


def test_unrelated_files_are_not_stacked():
    frame = shop()
    frame[["id", "visits", "clicked"]].to_csv("log.csv", index=False)
    frame[["id", "city", "income"]].to_csv("users.csv", index=False)
    with pytest.raises(PolytaskError, match="users.csv has no label.*'city', 'income'.*data.join"):
        prepared(["log.csv", "users.csv"], targets="clicked")
    frame[["id", "visits"]].to_csv("unlabelled.csv", index=False)
    assert prepared(["log.csv", "unlabelled.csv"], targets="clicked").labelled_rows == 420


def test_lists_that_are_cut_in_training_are_named():
    frame = with_label(seen=[list(range(100)), [1, 2]])
    with pytest.warns(DataWarning, match="'seen' has lists of up to 100 items.*first 64.*60 training rows"):
        prepared(frame, targets="y", split={"val": 0, "test": 0})


@pytest.mark.parametrize(
    ("name", "message"),
    [("t.arff", "is in ARFF format"), ("t.feather", "is in FEATHER format"), ("t.csv.zip", "is a .zip archive")],
)
def test_another_format_is_named(name, message):
    with pytest.raises(PolytaskError, match=message):
        prepared(written("@relation r\n@attribute x numeric\n@attribute y {a,b}\n@data\n1,a\n", name), targets="y")


X, Y = np.random.default_rng(0).random((30, 3)), np.arange(30) % 2


@pytest.mark.parametrize(
    ("data", "targets"),
    [(X, Y), (X, ["y"]), (pd.DataFrame(X), Y), (pd.DataFrame(X), pd.Series(Y)), (pd.DataFrame(X), pd.DataFrame(X))],
)
def test_arrays_are_told_from_names(data, targets):
    with pytest.raises(PolytaskError, match="not arrays X and y"):
        polytask.fit(data, targets)


@pytest.mark.parametrize("writer", [(shutil, "copyfileobj"), (Path, "write_bytes")], ids=["reading", "saving"])
def test_a_full_temporary_folder_is_blamed(monkeypatch, writer):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    shop().to_csv("t.csv", index=False)
    monkeypatch.setattr(*writer, fail)
    with pytest.raises(PolytaskError, match="temporary folder ran out of room.*TMPDIR"):
        quick_fit("t.csv", "spend", model="ridge")


@pytest.mark.slow
def test_a_finished_run_is_not_handed_back_for_other_rows():
    frame = shop(200)
    model = quick_fit(frame, "spend", model="ridge", run_dir="run")
    for other, message in (
        (shop(200, 1), "the labels of 'spend' differ"),
        (frame.assign(income=2 * frame.income), "the cells of 'income' differ"),
        (frame.assign(visits=frame.visits + 100), "the cells of 'visits' differ"),
    ):
        with pytest.raises(PolytaskError, match=message):
            polytask.fit(other, resume="run", verbose=False)
    for same in (frame, None):
        assert polytask.fit(same, resume="run", verbose=False).metrics == model.metrics


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"C:\data\(old)\[x]\ y.csv", r"C:\data\(old)\[x]\ y.csv"),
        (r"[C:\a\,D:\b c\]", ["C:\\a\\", "D:\\b c\\"]),
        (r"'C:\my dir\'", "C:\\my dir\\"),
        (r"\\server\share\{1}.csv", r"\\server\share\{1}.csv"),
        (r"data\new\(1).csv", r"data\new\(1).csv"),
        (r"C:\runs\${seed}", r"C:\runs/0"),
        (r"a\,b\ c.csv", "a,b c.csv"),
    ],
)
def test_a_windows_path_keeps_its_backslashes(text, expected):
    assert values_of(composed(as_overrides(typed(["data=table", f"data.path={text}"]))))["data"]["path"] == expected


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"names": 5}, "takes a list"),
        ({"names": "u,x,y"}, "takes a list"),
        ({"delim": 1}, "one character"),
        ({"skip": -1}, "number of lines"),
    ],
)
def test_a_csv_option_of_the_wrong_type(option, message):
    with pytest.raises(PolytaskError, match=message):
        prepared(written("x,y\n1,2\n3,4\n"), targets="y", csv=option)


def test_stacked_files_whose_types_clash():
    with_label(day=[pd.Timestamp("2020-01-01")]).to_parquet("1.parquet")
    with_label(day=[20200101]).to_parquet("2.parquet")
    with pytest.raises(PolytaskError, match="different types"):
        prepared(None, path="*.parquet", targets="y")


def test_single_numbers_are_no_vectors():
    with pytest.raises(PolytaskError, match="'x' has one number in a row"):
        prepared(with_label(x=[0.5, 1.5]), targets="y", vectors="x")


@pytest.mark.parametrize(
    "words",
    [
        "predict RUN in -o in/rows.jsonl",
        "explain RUN in/*.jsonl -o in/rows.jsonl",
        "evaluate RUN in/rows.json -o in/rows.json",
    ],
)
def test_no_command_overwrites_its_input(words, cli, shop_run):
    command, _, *others = words.split()
    Path("in").mkdir()
    before = written(text := shop(20).to_json(orient="records", lines=True), others[-1])
    status, _, error = cli(command, shop_run, *others)
    assert status == 2 and "is the input" in error and Path(before).read_text("utf-8") == text


@pytest.mark.parametrize(("name", "cause"), [("./absent.py", "No module named 'absent'"), ("../up.py", "outside")])
def test_a_plugin_given_as_a_path(name, cause):
    with pytest.raises(PolytaskError, match=cause):
        quick_fit(shop(50), "spend", plugins=[name])


def test_an_input_output_error_of_the_database_names_both_causes_whatever_its_words():
    with pytest.raises(PolytaskError, match="Cannot read the table: kein Platz. Check the file.*TMPDIR"), database():
        raise duckdb.IOException("kein Platz")
