from typing import Any

from polytask.tables.catalogue import DATASETS
from polytask.tables.datasets._download import Download
from polytask.tables.datasets._matlab import task_table

FILE = "landmine/LandmineData.mat"
SOURCE = Download(
    "https://raw.githubusercontent.com/daizhongxiang/Federated_Bayesian_Optimization/"
    "30a4548606f2ae9bc62c6bf0eb4110177aa3876a/LandmineData.mat",
    "2163ab20a80e33a8b65593c48cf283c540599dcb291105e63fa4af2ce24c2bea",
    (FILE,),
)


@DATASETS.register("landmine")
def landmine() -> dict[str, Any]:
    """Gives radar features of 14,820 spots in 29 fields, and whether a mine lies there (Xue et al. 2007)."""
    return {
        "path": SOURCE.read(FILE, lambda path: task_table(path, ("feature", "label"), "field", "mine", (14_820, 9)))
    }
