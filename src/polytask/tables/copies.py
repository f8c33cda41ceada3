"""Finds the rows that are copies of an earlier one, so that a random split keeps them on one side.

A copy has the same inputs, task and labels. Where all of those are coarse, independent rows are also equal now and then.
New rows will meet their like in the training rows just as often, so such rows are not copies.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from polytask.tables.io.database import Database

BY_CHANCE = 0.05  # the equal rows that chance may give a row, at most
MOST_OF_TABLE = 0.05  # a row that makes up more of the table than this is a common case, not a copy
COMMON_CASES, OFTEN = 3, 5  # and so are the only rows that recur so often, if they are this few
FEW_ROWS, MANY_TIMES = 100, 10  # so few different rows, each repeated so often, are categories
SAMPLE_CELLS = 2_000_000
SAMPLE_ROWS = 20_000
LONG_TEXT = 20  # characters, from which a text is no category


class Copies(NamedTuple):
    rows: np.ndarray = np.empty(0, int)
    originals: np.ndarray = np.empty(0, int)  # for each of those, the first row that equals it

    def follow(self, split: np.ndarray) -> None:
        """Puts each copy where its original is."""
        split[self.rows] = split[self.originals]

    def originals_of(self, block: slice) -> np.ndarray:
        """Returns for each row of a block the number of its original, or its own."""
        numbers = np.arange(block.start, block.stop)
        start, stop = np.searchsorted(self.rows, [block.start, block.stop])
        numbers[self.rows[start:stop] - block.start] = self.originals[start:stop]
        return numbers

    def hidden_in(self, strata: np.ndarray, block: slice) -> np.ndarray:
        """Marks the copies among a block's strata as unlabelled, so that only their originals are dealt."""
        if not len(self.rows):
            return strata
        return np.where(self.originals_of(block) == np.arange(block.start, block.stop), strata, -1)


def find_copies(db: Database, relation: str, inputs: list[str], labels: list[str], rows: int) -> Copies:
    """Finds the copies among the first `rows` of a relation that has those columns."""
    sample = _sample(db, relation, inputs, rows)
    sample = sample.drop_columns(_row_ids(db, relation, sample, rows))
    if not (inputs := sample.column_names):
        return Copies()
    hashes = f"hash({', '.join(inputs)}) AS inputs, hash({', '.join(labels)}) AS labels"
    hashed = db.create("TABLE", f"SELECT {hashes} FROM {relation} LIMIT {rows}")
    distinct = db.create(
        "TABLE", f"SELECT inputs, labels, count(*) AS n, min(rowid) AS first FROM {hashed} GROUP BY ALL"
    )
    copies = Copies()
    different = db.value(f"SELECT count(*) FROM {distinct}")
    if min(FEW_ROWS, rows / MANY_TIMES) < different < rows:
        same_labels = _share_of_equal_pairs(db, distinct, "labels")
        same_inputs = max(_share_of_equal_pairs(db, distinct, "inputs"), _chance_of_same(sample))
        if rows * same_inputs * same_labels < BY_CHANCE:
            copies = _listed(db, hashed, distinct, rows, same_labels)
    db.execute(f"DROP TABLE {hashed}; DROP TABLE {distinct}")
    return copies


def _listed(db: Database, hashed: str, distinct: str, rows: int, same_labels: float) -> Copies:
    """Lists the copies. Where inputs also come with other labels, the labels must be too fine to agree by chance."""
    frequent = db.value(f"SELECT count(*) FROM {distinct} WHERE n >= {OFTEN}")
    most = min(MOST_OF_TABLE * rows, OFTEN - 1) if frequent <= COMMON_CASES else MOST_OF_TABLE * rows
    found = db.arrow(f"""
        WITH counted AS (SELECT *, count(*) OVER (PARTITION BY inputs) - 1 AS others FROM {distinct})
        SELECT h.rowid AS row, first FROM {hashed} h JOIN counted USING (inputs, labels)
        WHERE h.rowid > first AND n <= {most} AND others * {same_labels}::DOUBLE < {BY_CHANCE}
        ORDER BY row
    """)
    return Copies(found["row"].to_numpy(), found["first"].to_numpy())


def _share_of_equal_pairs(db: Database, table: str, column: str) -> float:
    sizes = f"SELECT count(*)::DOUBLE AS n FROM {table} GROUP BY {column}"
    return float(db.value(f"SELECT sum(n * (n - 1)) / greatest(sum(n) * (sum(n) - 1), 1) FROM ({sizes})"))


def _sample(db: Database, relation: str, columns: list[str], rows: int) -> pa.Table:
    stride = -(-rows // min(SAMPLE_ROWS, SAMPLE_CELLS // len(columns)))
    cells = ", ".join(columns)
    numbered = f"SELECT {cells}, row_number() OVER () AS number FROM {relation} LIMIT {rows}"
    return db.arrow(f"SELECT {cells} FROM ({numbered}) WHERE hash(number) % {stride} = 0")


def _row_ids(db: Database, relation: str, sample: pa.Table, rows: int) -> list[str]:
    """Returns the codes and whole numbers that differ in every row. A copy may have an id of its own."""
    coarse = [name for name in sample.column_names if not _is_fine(sample[name])]
    if not (names := [name for name in coarse if pc.count_distinct(sample[name]).as_py() == len(sample)]):
        return []
    counts = ", ".join(f"count(DISTINCT {name})" for name in names)
    (found,) = db.rows(f"SELECT {counts} FROM (SELECT {', '.join(names)} FROM {relation} LIMIT {rows})")
    return [name for name, values in zip(names, found, strict=True) if values == rows]


def _chance_of_same(sample: pa.Table) -> float:
    """Estimates the chance that two independent rows agree in all columns.

    It is at least the product of the columns' own chances. Columns may go together, so it is also at least the finest
    column's chance times the share of pairs that agree in all the others.
    """
    codes = np.column_stack([_codes(column) for column in sample.columns])
    different = np.unique(codes, axis=0)
    chances = [
        _equal_pairs(different[:, at]) if _is_fine(column) else _equal_pairs(codes[:, at])
        for at, column in enumerate(sample.columns)
    ]
    finest = int(np.argmin(chances))
    in_the_others = _equal_pairs(np.delete(different, finest, 1)) if sample.num_columns > 1 else 1
    return max(float(np.prod(chances)), chances[finest] * in_the_others)


def _codes(column: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.dictionary_encode(column.combine_chunks(), null_encoding="encode").indices)


def _is_fine(column: pa.ChunkedArray) -> bool:
    """Tells whether a column holds measurements or prose, whose values recur only as often as in rows that differ."""
    if pa.types.is_floating(column.type):
        return bool(pc.any(pc.not_equal(column, pc.floor(column))).as_py())
    is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    return is_text and (pc.mean(pc.utf8_length(column)).as_py() or 0) >= LONG_TEXT


def _equal_pairs(values: np.ndarray) -> float:
    """Returns the share of all pairs of these values, or rows, that are equal."""
    sizes = np.unique(values, axis=0 if values.ndim > 1 else None, return_counts=True)[1]
    return float((sizes * (sizes - 1)).sum() / max(len(values) * (len(values) - 1), 1))
