"""Provides Kevin Hillstrom's MineThatData e-mail challenge (2008): a real funnel from visit to purchase."""

from typing import Any

import pyarrow as pa

from polytask.tables.catalogue import DATASETS
from polytask.tables.datasets._delimited import read_delimited
from polytask.tables.datasets._download import Download

FILE = "hillstrom/hillstrom.csv"
SOURCE = Download(
    "http://www.minethatdata.com/Kevin_Hillstrom_MineThatData_E-MailAnalytics_DataMiningChallenge_2008.03.20.csv",
    "0e5893329d8b93cefecc571777672028290ab69865718020c78c7284f291aece",
    (FILE,),
)
ROWS = 64_000
COLUMNS = {
    "recency": pa.int32(),
    "history_segment": pa.string(),
    "history": pa.float64(),
    "mens": pa.int8(),
    "womens": pa.int8(),
    "zip_code": pa.string(),
    "newbie": pa.int8(),
    "channel": pa.string(),
    "segment": pa.string(),
    "visit": pa.int8(),
    "conversion": pa.int8(),
    "spend": pa.float64(),
}


@DATASETS.register("hillstrom")
def hillstrom() -> dict[str, Any]:
    """Gives one row per customer, as published."""
    return {"path": SOURCE.read(FILE, lambda path: read_delimited(path, COLUMNS, ROWS, header=True))}
