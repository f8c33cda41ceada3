"""Gives SQL for the cells that hold more than one value: real lists, and the bytes of images.

They keep their SQL types. Only what reads any column as text, such as a category or a label, has them spelt.
"""

import re

from polytask.core.text import DATA_URI, ITEM_SEPARATOR
from polytask.pretrained.pictures import IMAGE_STARTS

FLOAT_LIST = re.compile(r"(FLOAT|DOUBLE|DECIMAL\(.*\))(\[\d*\])+")
NUMBER_LIST = re.compile(r"(FLOAT|DOUBLE|DECIMAL\(.*\)|BOOLEAN|[A-Z]*INT(EGER)?)(\[\d*\])+")


def is_container(sql_type: str) -> bool:
    return sql_type == "BLOB" or sql_type.endswith("]")


def is_image(cell: str) -> str:
    return " OR ".join(f"{cell}[:{len(start)}] = from_hex('{start.hex()}')" for start in IMAGE_STARTS)


def as_vector(cell: str, sql_type: str) -> str:
    """Returns SQL for a list of numbers, or a matrix, as one row."""
    for _ in range(sql_type.count("[") - 1):
        cell = f"flatten({cell})"
    return f"{cell}::DOUBLE[]" if sql_type.startswith("DECIMAL") else cell


def spelt(cell: str, sql_type: str) -> str:
    """Returns SQL for a list or for bytes as text. Any other cell stays as it is."""
    if sql_type == "BLOB":
        uri = f"'{DATA_URI};base64,' || to_base64({cell})"
        return f"nullif(trim(CASE WHEN {is_image(cell)} THEN {uri} ELSE {cell}::VARCHAR END), '')"
    if FLOAT_LIST.fullmatch(sql_type):  # a gap keeps its place, since a vector's numbers go by position
        cell = f"list_transform({cell}::VARCHAR[], lambda x: coalesce(x, ''))"
    separator = f"chr({ord(ITEM_SEPARATOR)})"
    return f"(array_to_string({cell}::VARCHAR[], {separator}) || {separator})" if sql_type.endswith("]") else cell
