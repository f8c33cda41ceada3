"""A file as people save it gives the clean file's result, or a message. It is never misread in silence."""

import csv
import gzip
import io
import unicodedata
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import prepared, shop

from polytask import DataWarning, PolytaskError

CLEAN = shop(80).drop(columns=["bought", "tier"]).assign(balance=lambda f: (f.income - 1500).round(2))
TEXT = CLEAN.to_csv(index=False)
HEADER, *LINES = TEXT.splitlines(keepends=True)


def encoded(source, **settings):
    data = prepared(source, targets=["clicked", "spend"], **settings)
    return [
        [*part.rows.inputs.as_dict().values(), part.rows.labels, part.rows.observed]
        for part in (data.train, data.val, data.test)
    ]


def assert_clean(source, **settings):
    for found, expected in zip(encoded(source, **settings), clean(), strict=True):
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-6)


@cache
def clean():
    return encoded(CLEAN)


def saved(text, name="t.csv", encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return name


def spelt(sep=",", **columns):
    return CLEAN.assign(**{name: CLEAN[name].map(how) for name, how in columns.items()}).to_csv(index=False, sep=sep)


def dates(pattern):
    return spelt(signup=lambda day: pd.Timestamp(day).strftime(pattern))


def european(thousands):
    return lambda x: f"{x:,.2f}".translate({ord(","): thousands, ord("."): ","})


FORMS = {
    "plain": TEXT,
    "bom and crlf": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "mixed line ends": TEXT.replace("\n", "\r\n", 9),
    "semicolons": spelt(";"),
    "tabs": spelt("\t"),
    "sep line": "sep=;\n" + spelt(";"),
    "quoted": CLEAN.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "spaces": TEXT.replace(",", " , "),
    "trailing separator": TEXT.replace("\n", ",\n"),
    "index column": CLEAN.to_csv(),
    "one remark": CLEAN.assign(remark=pd.Series({7: "checked"})).to_csv(index=False),
    "reversed columns": CLEAN.iloc[:, ::-1].to_csv(index=False),
    "capital header": HEADER.upper() + "".join(LINES),
    "empty rows": HEADER + "\n   \n,,,,,,,,,\n".join(["".join(LINES[:9]), "".join(LINES[9:]), ""]),
    "title": "Sales report\n\n" + TEXT,
    "padded title": "Sales, 2024,,,,,,,,\n,,,,,,,,,\n" + TEXT,
    "comments": "# Exported: 2024-01-31\n# Source: shop\n" + TEXT,
    "two header rows": "Who,,,Values,,,,,,\n" + TEXT,
    "units": HEADER + ",,,EUR,per year,,,,EUR,EUR\n" + "".join(LINES),
    "dashes for units": HEADER + ",,,-,-,,,,-,-\n" + "".join(LINES),
    "a label's unit alone": HEADER + ",,,,,,,,EUR,\n" + "".join(LINES),
    "kinds and units": HEADER
    + "no.,place,yyyy-mm-dd,EUR,count,flag,list,flag,EUR,EUR\n,,,net,,,,,net,\n"
    + "".join(LINES),
    "pasted with units": 2 * (HEADER + ",,,EUR,per year,,,,EUR,EUR\n") + "".join(LINES),
    "repeated groups": "who,who,who,money,use,use,use,label,label,rest\n" + TEXT,
    "question numbers": ",".join(f"Q{n}" for n in range(10)) + "\n" + TEXT,
    "names in either row": "id,city,signup,figures,,member,tags,labels,,balance\n,,,income,visits,,,clicked,spend,\n"
    + "".join(LINES),
    "surveymonkey": HEADER + ",Response,,Open-Ended Response,,Response,,Response,,\n" + "".join(LINES),
    "qualtrics": HEADER
    + 'No,"Where,\nexactly?",When,Pay,1,2,3,4,5,6\n'
    + ",".join(10 * ['"{""ImportId"":""Q""}"'])
    + "\n"
    + "".join(LINES),
    "index with gaps": CLEAN.set_axis(CLEAN.id * 37 % 1000).rename_axis(None).to_csv(),
    "index saved twice": CLEAN.assign(**{"Unnamed: 0": CLEAN.id * 9}).to_csv(),
    "index of dates": CLEAN.set_axis(pd.date_range("2020-01-01", periods=80)).to_csv(),
    "index of two levels": CLEAN.set_axis(pd.MultiIndex.from_product([range(8), range(10)])).to_csv(),
    "pandas' two rows": pd.concat({"all": CLEAN}, axis=1).rename_axis("index").to_csv(),
    "aligned": CLEAN.to_string(index=False),
    "aligned with an index": CLEAN.to_string(),
    "aligned with an index of words": CLEAN.set_axis("r" + CLEAN.id.astype(str))
    .rename_axis(None)
    .iloc[:, ::-1]
    .to_string(),
    "aligned with times": CLEAN.assign(signup=CLEAN.signup + " 00:00:00").to_string(index=False),
    "aligned with thousands": CLEAN.to_string(index=False, formatters={"income": "{:,.2f}".format}),
    "aligned left, under a title": "Shop\n\n"
    + "\n".join("".join(f"{cell:<12}" for cell in row) for row in [CLEAN.columns, 10 * ["-----"], *CLEAN.values]),
    "single spaces": spelt(" "),
    "markdown": "".join(
        "|" + "|".join(f'"{cell}"' for cell in line.strip().split(",")) + "|\n"
        for line in [HEADER, ",".join(10 * ["---"]), *LINES]
    ),
    "totals": TEXT + "Total,,,1,2,,,,3,4\n",
    "footnote": TEXT + "Source: the shop\n",
    "repeated header": HEADER + "".join(LINES[:9]) + HEADER + "".join(LINES[9:]),
    "decimal comma": spelt(";", income=european(""), spend=european(""), balance=european("")),
    "thousands points": spelt(";", income=european("."), spend=european("."), balance=european(".")),
    "thousands spaces": spelt(";", income=european("\xa0"), spend=european(" "), balance=european("\u202f")),
    "thousands commas": spelt(income="{:,}".format),
    "currency": spelt(income="${:,.2f}".format, spend="{} €".format),
    "accountants": spelt(balance=lambda x: f"({-x})" if x < 0 else x),
    "minus sign": spelt(balance=lambda x: str(x).replace("-", "−")),
    "whole numbers with a point": spelt(visits="{}.0".format, id="{}.0".format),
    "day first": dates("%d/%m/%Y"),
    "month first": dates("%m/%d/%y"),
    "dots": dates("%d.%m.%Y"),
    "month names": dates("%b %d, %Y"),
    "weekday": dates("%A, %B %d, %Y"),
    "weekday before iso": dates("%a %Y-%m-%d"),
    "weekday after": dates("%d/%m/%Y (%a)"),
    "mail": dates("%a, %d %b %Y 01:30:00 +0130"),
    "http": dates("%a, %d %b %Y 00:00:00 GMT"),
    "zone by name": dates("%a %b %d 01:00:00 CET %Y"),
    "ctime": dates("%a %b %e 00:00:00 %Y"),
    "twitter": dates("%a %b %d 00:00:00 +0000 %Y"),
    "javascript": dates("%a %b %d %Y 02:00:00 GMT+0200 (Central European Summer Time)"),
    "a letter's date": dates("%A the %dth of %B, %Y at 12:00am"),
    "german weekday": dates("Mo., %d.%m.%Y"),
    "year first": dates("%Y/%m/%d 00:00"),
    "decomposed accents": unicodedata.normalize("NFD", TEXT),
    "mixed case": TEXT.replace("Oslo", "OSLO", 3).replace(",yes,", ",Y,", 5).replace(",no,", ",FALSE,", 5),
    "labels as 0 and 1": spelt(clicked={"yes": 1, "no": 0}, member={"yes": "True", "no": "False"}),
    "lists as json": spelt(tags=lambda tags: str(tags.split("|"))),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_form_reads_as_the_clean_file(form):
    assert_clean(saved(FORMS[form]))


def test_every_file_format():
    typed = CLEAN.assign(signup=pd.to_datetime(CLEAN.signup), tags=CLEAN.tags.str.split("|"))
    typed.to_parquet("t [1].parquet")
    CLEAN.to_json("t.jsonl", orient="records", lines=True)
    typed.assign(tags=CLEAN.tags).to_excel("t.xlsx", index=False, startrow=2)
    Path("t.TSV.gz").write_bytes(gzip.compress(spelt("\t").encode()))
    for name in ("t [1].parquet", "t.jsonl", "t.xlsx", "t.TSV.gz"):
        assert_clean(name)


def test_a_sheet_of_notes_is_passed_over():
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"About": ["Exported today"]}).to_excel(book, sheet_name="Notes")
        CLEAN.to_excel(book, sheet_name="Rows")
    with pytest.warns(DataWarning, match="Reading 'Rows'"):
        assert_clean("t.xlsx")


def test_every_kind_of_frame():
    mixed = CLEAN.astype({"city": "category", "visits": object})
    mixed.loc[0, "visits"] = str(mixed.visits[0])
    for frame in (mixed, pl.from_pandas(CLEAN), pa.table(CLEAN)):
        assert_clean(frame)


def test_folders_globs_and_lists_of_files():
    saved(HEADER + "".join(LINES[:30]), "parts/a.csv")
    CLEAN.iloc[30:50, ::-1].to_parquet("parts/b.parquet")
    saved(CLEAN[50:].to_csv(index=False, sep=";"), "parts/c.csv")
    for source in ("parts", "parts/*", ["parts/a.csv", "parts/b.parquet", "parts/c.csv"]):
        assert_clean(source)


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16", "cp1252"])
def test_another_encoding_is_named_in_the_error_and_then_works(encoding):
    with pytest.raises(PolytaskError, match="Set data.encoding"):
        encoded(saved(TEXT, encoding=encoding))
    assert_clean("t.csv", encoding=encoding)


@pytest.mark.parametrize("cell", ["n/a", "#DIV/0!", "NaN", "-", ""])
def test_a_missing_marker_leaves_a_number_column_numeric(cell):
    data = prepared(
        saved(TEXT.replace(f",{CLEAN.income[3]},", f",{cell},")), targets="clicked", split={"val": 0, "test": 0}
    )
    assert data.transform.columns["income"] == "numeric"
    assert data.train.rows.inputs.numeric.isnan().any(1).nonzero().tolist() == [[3]]


def test_a_dirty_cell_is_named():
    with pytest.warns(DataWarning, match="'income' has 'about 12' in data row 4.*data.categorical"):
        data = prepared(saved(TEXT.replace(f",{CLEAN.income[3]},", ",about 12,")), targets="clicked")
    assert data.transform.columns["income"] == "numeric"


def test_what_can_be_read_in_two_ways_is_asked():
    text = spelt(signup=lambda day: f"{1 + int(day[-2:]) % 12:02}/{day[5:7]}/{day[:4]}")
    with pytest.raises(PolytaskError, match="column 'signup' can be read in two ways. Set data.date_order"):
        encoded(saved(text))
    assert not np.allclose(*(encoded("t.csv", date_order=order)[0][0] for order in ("dmy", "mdy")))

    saved("x;y\n" + "".join(f"{i}.{100 + i};{i % 2}\n" for i in range(1, 30)))
    with pytest.raises(PolytaskError, match="Set data.decimal"):
        prepared("t.csv", targets="y")
    centers = [prepared("t.csv", targets="y", decimal=mark).transform.features[0].center for mark in ",."]
    assert centers[0] == pytest.approx(1000 * centers[1])


def test_spreadsheet_serials_are_pointed_out_and_can_be_dates():
    saved(spelt(signup=lambda day: (pd.Timestamp(day) - pd.Timestamp("1899-12-30")).days))
    with pytest.warns(DataWarning, match=r"data.dates=\[signup\]"):
        encoded("t.csv")
    assert_clean("t.csv", dates="signup")
    with pytest.warns(DataWarning, match=r"data.dates=\[signup\]"):
        encoded(saved(spelt(signup=lambda day: 45000.25 + int(day[-2:]))))


def test_reader_options():
    assert_clean(saved("".join(LINES).replace(",", ":")), csv={"sep": ":", "names": list(CLEAN.columns)})
    assert_clean(saved(HEADER.lower() + TEXT), csv={"skip": 1})
    assert_clean(saved(CLEAN.to_string(index=False)), csv={"delim": " "})
    assert_clean(saved(CLEAN.to_string(index=False, header=False)), csv={"names": list(CLEAN.columns)})


def with_line(line):
    return HEADER + "".join(LINES[:5]) + line + "".join(LINES[5:])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER, "a header but no rows"),
        (with_line("1,Oslo,2024-01-01\n"), "line 7, has fewer cells.*null_padding"),
        (with_line(LINES[0].strip() + ",5\n"), "line 7, has more cells"),
        (with_line(LINES[0].replace(",", ',"', 1)), "line 7, has a quote that does not close"),
        (TEXT.replace(f",{CLEAN.income[3]},", ",inf,"), "'income' has 'inf' in data row 4, an infinite value"),
        (TEXT.replace(f",{CLEAN.spend[3]},", ",-inf,"), "'spend'.*an infinite value"),
        (TEXT.replace(f",{CLEAN.spend[3]},", ",lots,"), "'spend' has 'lots' in data row 4.*kind: regression"),
        (TEXT.replace("visits", "city"), "two columns called 'city'"),
        (spelt(clicked=lambda _: "yes"), "only one value, 'yes'"),
        (spelt(clicked=lambda _: ""), "has no values"),
        ("".join(LINES), "no column 'clicked'.*data.csv.header|two columns.*data.csv.header"),
        (",".join(f"c{i}" for i in range(5001)) + "\n" + "1," * 5000 + "1\n", "the limit is 5,000"),
        (HEADER + LINES[0] + LINES[0].replace("yes", "x").replace("no", "yes"), "one value|too few"),
    ],
    ids=lambda value: value[:20].strip(),
)
def test_a_bad_file_is_refused_with_its_cause(text, message):
    with pytest.raises(PolytaskError, match=message):
        encoded(saved(text))


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx", "t.csv.gz", "t.jsonl"])
def test_a_truncated_file_is_refused(name):
    whole = io.BytesIO()
    CLEAN.to_parquet(whole)
    Path(name).write_bytes(
        {"t.csv.gz": gzip.compress(TEXT.encode()), "t.jsonl": b'{"a": 1}\n' * 99}.get(name, whole.getvalue())[:400]
    )
    with pytest.raises(PolytaskError, match="Cannot read"):
        encoded(name)
