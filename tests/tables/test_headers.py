"""Which rows of a file are its header, which are data, and which columns are only an index."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import encoded_like, no_warning, prepared

from polytask import DataWarning, PolytaskError

RNG = np.random.default_rng(3)
PARCELS = pd.DataFrame(
    {
        "carrier": RNG.choice(["Total", "Shell", "New Post"], 90),
        "mass": RNG.uniform(1, 9, 90).round(2),
        "late": RNG.choice(["yes", "no"], 90),
    }
)


def saved(text):
    Path("t.csv").write_text(text)
    return "t.csv"


@pytest.fixture(scope="module")
def data():
    return prepared(PARCELS, targets="late")


@pytest.mark.parametrize("source", ["t.parquet", "t.csv", "t.xlsx", "arrow", "read back", "reset"])
def test_the_index_of_sampled_rows_is_no_input(source):
    frame = PARCELS.set_axis(RNG.permutation(5000)[:90])
    frame.to_parquet("t.parquet"), frame.to_csv("t.csv"), frame.to_excel("t.xlsx")
    frames = {"arrow": pa.table(frame), "read back": pd.read_csv("t.csv"), "reset": frame.reset_index()}
    found = prepared(frames.get(source, source), targets="late")
    assert list(found.transform.columns) == ["carrier", "mass"] and "pandas index" in found.left_out.values()


def test_an_index_with_a_name_a_role_or_repeated_text_is_an_input():
    indexed = PARCELS.set_index("carrier")
    indexed.to_parquet("t.parquet")
    found = prepared("t.parquet", targets="late")
    assert "carrier" in found.transform.columns
    np.testing.assert_array_equal(encoded_like(found, indexed), encoded_like(found, PARCELS))
    assert "column0" in prepared(saved(indexed.rename_axis(None).to_csv()), targets="late").transform.columns
    assert "column0" in prepared(saved(PARCELS.to_csv()), targets="late", numeric="column0").transform.columns


@pytest.mark.parametrize("index", [[4, 8, 15], ["a", "b", "c"], [(1, 1), (1, 2), (2, 1)]])
@pytest.mark.parametrize("column", ["carrier", "mass"])
def test_one_column_beside_an_index_keeps_its_header(column, index):
    found = prepared(PARCELS[[column, "late"]], targets="late")
    rows = PARCELS[[column]][:3].set_axis(pd.Index(index))
    np.testing.assert_array_equal(encoded_like(found, saved(rows.to_csv())), encoded_like(found, rows))


def test_a_surveys_options_become_columns_and_its_second_row_no_class():
    rows = "".join(
        f"{900 + 7 * n},{'Tea' * (n % 2)},{'Milk' * (n % 3 > 0)},{'Fine' if n % 5 else 'Poor'}\n" for n in range(60)
    )
    found = prepared(saved("Respondent ID,What do you drink?,,Verdict\n,Tea,Milk,Response\n" + rows), targets="Verdict")
    assert {"Tea", "Milk"} <= {*found.transform.columns} and found.schema.targets[0].classes == ("Fine", "Poor")


def test_names_that_repeat_are_joined_to_their_group():
    frame = pd.DataFrame(
        RNG.random((40, 4)).round(4), columns=pd.MultiIndex.from_product([["in", "out"], ["min", "max"]])
    )
    found = prepared(saved(frame.to_csv(index=False)), targets="out.max")
    assert list(found.transform.columns) == ["in.max", "in.min", "out.min"]


def test_questions_over_text_are_skipped_in_training_and_in_a_short_file():
    header = "carrier,late\nWho took it?,Was it late?\n"
    found = prepared(saved(header + PARCELS[["carrier", "late"]].to_csv(index=False, header=False)), targets="late")
    assert len(found.schema.targets[0].classes) == 2
    with pytest.warns(DataWarning, match="1 row under the header"):
        assert len(encoded_like(found, saved("carrier\nWho took it?\nShell\n"))) == 1


@pytest.mark.parametrize("units", [",kg,", ",-,", "-,-,days", ",,days"])
@pytest.mark.parametrize("rows", [1, 90])
def test_units_are_not_predicted_for(data, units, rows):
    body = PARCELS[:rows].assign(late="").to_csv(index=False, header=False)
    with pytest.warns(DataWarning, match="under the header"):
        found = encoded_like(data, saved(f"carrier,mass,late\n{units}\n{body}"))
    assert len(found) == rows


@pytest.mark.parametrize(
    "first", ["Shell,heavy", "Hermes,heavy", "Shell,", "Hermes,None", "Hermes,#N/A", "Hermes,<2", "Hermes,", "NA,NA"]
)
def test_an_odd_first_row_is_still_a_row(data, first):
    body = PARCELS[["carrier", "mass"]].to_csv(index=False, header=False)
    assert len(encoded_like(data, saved(f"carrier,mass\n{first}\n{body}"))) == 91


@pytest.mark.parametrize("last", ["Total,3,", "Total,,", "Total,7,x"])
def test_a_last_row_that_may_be_data_is_predicted_for(data, last):
    assert len(encoded_like(data, saved(f"carrier,mass,note\nShell,1,a\nNew Post,2,b\n{last}\n"))) == 3


def test_a_row_of_nothing_but_sums_is_not(data):
    with pytest.warns(DataWarning, match="skipped the row of totals"):
        assert len(encoded_like(data, saved("carrier;mass;fee;note\nShell;1,5;4;a\nShell;2;5;b\nTotal;3,5;9;\n"))) == 2


def test_rows_of_bare_separators_are_predicted_for_and_counted(data):
    with pytest.warns(DataWarning, match="2 rows with no cell filled"):
        assert len(encoded_like(data, saved("carrier,mass\nShell,1\n,\n,\n"))) == 3


def test_aligned_columns_may_have_gaps_and_names_of_several_words():
    frame = PARCELS.rename(columns={"mass": "gross mass in kg"})
    frame.loc[[2, 50], "gross mass in kg"] = np.nan
    found = prepared(saved(frame.to_string(index=False, na_rep="")), targets="late")
    assert found.fingerprint == prepared(frame, targets="late").fingerprint


def test_a_line_that_fits_no_alignment_is_named():
    with pytest.raises(PolytaskError, match="set apart by spaces, but line 3 does not fit"):
        prepared(saved("carrier mass late\nShell 1.5 no\nNew Post 2 yes\n" + "Total 33 no\n" * 9), targets="late")


def test_one_column_of_sentences_is_not_split():
    found = prepared(PARCELS[["carrier", "late"]].rename(columns={"carrier": "sent by"}), targets="late")
    with no_warning():
        assert len(encoded_like(found, saved("sent by\nNew Post\nNew Post\n"))) == 2
