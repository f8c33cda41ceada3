"""Text is inferred once, in training. After that, a cell means the same whatever the rows beside it hold."""

import numpy as np
import pandas as pd
import pytest
from support import encoded_like, exported_inputs, no_warning, prepared, with_label, written

from polytask import DataWarning, PolytaskError

WHOLE = {"val": 0, "test": 0}


def trained_on(*cells, **settings):
    with_label(x=cells).to_csv("train.csv", index=False)
    return prepared("train.csv", targets="y", split=WHOLE, **settings)


def read(data, *cells, **reading):
    return encoded_like(data, pd.DataFrame({"x": cells}), **reading)


DAY_FIRST = ["25.11.2023", "03.02.2022", "14.06.2023"]
MONTH_FIRST = ["11/25/2023", "02/03/2022", "06/14/2023"]


@pytest.mark.parametrize(
    ("training", "cell", "meaning", "agreeing", "contrary", "its_meaning"),
    [
        (["2.5", "700.25", "31"], "1.200", 1.2, "2.5", "2,5", 2.5),
        (["2.5", "700.25", "31"], "1,200", 1200, "2.5", "2,5", 2.5),
        (["2", "700", "31"], "1.200", 1.2, "2.5", "2,5", 2.5),
        (["1.002,5", "700,25", "31"], "1.200", 1200, "2,5", "2.5", 2.5),
        (DAY_FIRST, "02.11.2023", "2023-11-02", "25.11.2023", "11.25.2023", "2023-11-25"),
        (MONTH_FIRST, "02/11/2023", "2023-02-11", "11/25/2023", "25/11/2023", "2023-11-25"),
        (["2023-11-25", "2022-02-03"], "02.11.2023", "2023-11-02", "25.11.2023", "11.25.2023", "2023-11-25"),
    ],
)
def test_a_doubtful_cell_takes_the_stored_format(training, cell, meaning, agreeing, contrary, its_meaning):
    data = trained_on(*training)
    expected = read(data, meaning, its_meaning)
    with no_warning():
        np.testing.assert_array_equal(read(data, cell, agreeing), expected)
    with pytest.raises(PolytaskError, match=f"'{cell}' in column 'x'.*Training had data.*other cells need"):
        read(data, cell, contrary)
    with pytest.warns(DataWarning, match=f"'{cell}' in column 'x'.*as in training.*The file suggests data."):
        np.testing.assert_array_equal(read(data, cell, agreeing, contrary, contrary)[:2], expected)
    np.testing.assert_array_equal(read(data, cell), expected[:1])


def test_each_column_stores_its_own_format_and_a_setting_overrides_it():
    frame = with_label(a=["25/11/2023", "03/02/2022"], b=["11/25/2023", "02/03/2022"])
    data, row = prepared(frame, targets="y"), [{"a": "02/11/2023", "b": "02/11/2023"}]
    for reading, a, b in (({}, "2023-11-02", "2023-02-11"), ({"date_order": "mdy"}, "2023-02-11", "2023-02-11")):
        np.testing.assert_array_equal(encoded_like(data, row, **reading), encoded_like(data, [{"a": a, "b": b}]))


def test_a_model_trained_on_real_numbers_reads_a_point():
    data = prepared(with_label(x=[2.5, 700.25]), targets="y")
    np.testing.assert_array_equal(read(data, "1.200", "2,5", "3.5"), read(data, 1.2, 2.5, 3.5))


def test_a_date_order_that_training_never_saw_is_asked_or_pointed_out():
    data = trained_on("2023-11-25", "2022-02-03")
    with pytest.raises(PolytaskError, match="Set data.date_order"):
        read(data, "02/11/2023")
    with pytest.warns(DataWarning, match="Training had no such cell.*data.date_order='dmy'"):
        np.testing.assert_array_equal(read(data, "02/11/2023", "25/11/2023"), read(data, "2023-11-02", "2023-11-25"))


def test_a_serial_is_a_date_whatever_is_beside_it():
    data = trained_on(*DAY_FIRST)
    np.testing.assert_array_equal(read(data, "45000", "2023-01-01", "2023-01-02")[:1], read(data, "45000"))


def test_a_test_files_inputs_and_labels_are_read_as_the_training_files():
    test = written('x,y\n1.200,1.200\n"2,5","2,5"\n3.5,3.5\n')
    data = prepared(with_label(x=[2.5, 700.25]), targets="y", test_path=test)
    assert data.test.values[:, 0].tolist() == [1.2, 2.5, 3.5]
    np.testing.assert_array_equal(data.test.rows.inputs.numeric, read(data, 1.2, 2.5, 3.5))


@pytest.mark.parametrize("flags", [("1.00", "0.00"), ("1,0", "0,0"), ("100%", "0%"), ("+1", "-0"), ("1e0", "0.000")])
def test_what_is_inferred_as_a_flag_is_read_as_one(flags):
    decimal = "," if "," in flags[0] else None
    with no_warning():
        data = trained_on(*flags, decimal=decimal)
        assert data.transform.columns == {"x": "boolean"}
        assert read(data, *flags).tolist() == read(data, "yes", "no").tolist() != read(data, "no", "yes").tolist()
        gated = prepared(
            "train.csv", tasks=[{"name": "y", "where": "x"}], roles={"x": "boolean"}, split=WHOLE, decimal=decimal
        )
    assert gated.train.rows.observed[:, 0].tolist() == [True, False] * 60


def test_letters_of_another_code_are_no_flag():
    assert trained_on("N", "F", "T").schema.categorical == (4,)
    assert len(prepared(with_label(z=list("NFT")), targets="z").schema.targets[0].classes) == 3


@pytest.mark.parametrize("as_frame", [False, True])
def test_commas_in_a_file_of_points_are_asked_about(as_frame):
    frame = with_label(tag=["39", "12", "39,43"], price=[2.5, 3.25])
    frame.to_csv("t.csv", index=False)
    source = frame if as_frame else "t.csv"
    with pytest.raises(PolytaskError, match=r"'39,43' in column 'tag'.*data.lists=\[tag\]"):
        prepared(source, targets="y")
    assert prepared(source, targets="y", lists="tag").schema.lists == ((4, 3),)
    numbers = prepared(source, targets="y", numeric="tag")
    assert numbers.transform.features[1].center in (39, 39.43) and not numbers.train.rows.inputs.numeric.isnan().any()


@pytest.mark.parametrize("limits", [15, 70])
def test_a_column_of_limits_is_read_as_numbers(limits):
    cells = ["<0.5"] * limits + ["> 9"] + [f"{1 + at / 7:.2f}" for at in range(119 - limits)]
    with_label(x=cells, other=[1, 2, 5]).to_csv("t.csv", index=False)
    data = prepared("t.csv", targets="y", drop="other")
    expected = read(data, 0.5, 9, 2.0)
    np.testing.assert_array_equal(read(data, "<0.5", "> 9", "2"), expected)
    np.testing.assert_allclose(exported_inputs(data, [{"x": "<0.5"}]), expected[:1])


def test_a_limit_is_read_though_training_had_none():
    data = trained_on(*(np.arange(120) / 7).round(2))
    np.testing.assert_array_equal(read(data, "<0.5", "≥ 9"), read(data, 0.5, 9.0))


def test_a_few_counts_and_a_limit_stay_categories():
    assert trained_on(*["1", "2", "3"] * 6, ">3", "1").transform.columns == {"x": "categorical"}


@pytest.mark.parametrize("word", ["ND", "<LOD", "100+"])
def test_a_word_among_many_numbers_is_a_missing_one(word):
    with pytest.warns(DataWarning, match="Read as missing"):
        data = trained_on(*[word] * 70, *(np.arange(50) / 7).round(2))
    with no_warning():
        np.testing.assert_array_equal(read(data, word, word, "2"), read(data, None, None, 2.0))
    np.testing.assert_allclose(exported_inputs(data, [{"x": word}]), read(data, word))
