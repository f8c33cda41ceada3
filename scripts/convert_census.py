"""Convert UCI's Census-Income (KDD) files to the Parquet files that ship in the package.

python scripts/convert_census.py FOLDER    # holds census-income.data.gz and census-income.test.gz
"""

import sys
from pathlib import Path

import pandas as pd

COLUMNS = """
    age class_of_worker industry_code occupation_code education wage_per_hour enrolled_in_education
    marital_status major_industry major_occupation race hispanic_origin sex union_member unemployment_reason
    employment_status capital_gains capital_losses dividends tax_filer_status previous_region previous_state
    household_detail household_summary instance_weight migration_msa migration_region migration_within_region
    same_house_last_year migration_sunbelt employer_size family_under_18 father_birth_country
    mother_birth_country birth_country citizenship own_business veterans_questionnaire veterans_benefits
    weeks_worked year income
"""
PACKAGE = Path(__file__).parents[1] / "src/polytask/tables/datasets/census"

if __name__ == "__main__":
    for source, target in (("data", "train"), ("test", "test")):
        rows = pd.read_csv(
            Path(sys.argv[1]) / f"census-income.{source}.gz",
            names=COLUMNS.split(),
            skipinitialspace=True,
            na_values=["?"],
            keep_default_na=False,
        )
        rows = rows.apply(lambda column: column if column.dtype.kind in "if" else column.str.strip())
        rows.to_parquet(PACKAGE / f"{target}.parquet", compression="zstd", compression_level=19, index=False)
