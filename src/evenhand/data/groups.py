"""The subgroup that each row belongs to."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from evenhand.data.cells import tidy_texts
from evenhand.data.names import loose

MISSING = "(missing)"


def group_names(table: pa.Table, columns: Sequence[str]) -> np.ndarray:
    """Each row's values in `columns`, joined. A missing value makes a group of its own."""
    rows = list(zip(*(tidy_texts(table, name) for name in columns), strict=True))
    spellings: dict[tuple[str, ...], str] = {}
    names = {
        row: spellings.setdefault(tuple(map(loose, row)), " / ".join(v or MISSING for v in row))
        for row in dict.fromkeys(rows)
    }
    return np.array([names[row] for row in rows], dtype=object)
