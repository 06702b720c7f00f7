"""Mixed tables: numbers standardised, categories one-hot, and missing values marked."""

from collections import Counter
from collections.abc import Iterator
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from evenhand.data.columns import Columns
from evenhand.data.content import Content
from evenhand.data.encoders.base import Batch, Encoder, Spec, Vectors
from evenhand.errors import EvenhandError, listed, notice

MAX_CATEGORIES = 100
# A slip such as an age of 9999 must not decide the scale of its column, or swamp a prediction.
OUTLIER_SHARE, MAX_DEVIATIONS = 0.005, 5.0


def table_spec(columns: Columns, content: Content) -> Spec:
    """Fit the preprocessing to the pool. No label is involved."""
    if not columns.features:
        raise EvenhandError("No feature is left once the groups are set aside. Name fewer groups.")
    numbers = {
        n: _fit_numbers(content.columns[n]) for n in columns.features if n in columns.numeric
    }
    categories = {
        name: _fit_categories(name, content.columns[name])
        for name in columns.features
        if name not in numbers
    }
    dimensions = sum(1 + fit["has_gaps"] for fit in numbers.values())
    return {
        "type": "table",
        "name": "standardised numbers and one-hot categories",
        "dimensions": dimensions + sum(map(len, categories.values())),
        "numbers": numbers,
        "categories": categories,
    }


class TableEncoder(Encoder):
    def batches(self, content: Content) -> Iterator[Batch]:
        for name, known in self.spec["categories"].items():
            new = Counter(content.columns[name])
            for category in ["", *known]:
                del new[category]
            if len(known) < MAX_CATEGORIES and 2 * new.total() > len(content):
                notice(
                    f"Most values in {name!r} are new to the model, such as {listed(new, 3)}. "
                    f"It knows {listed(known, 3)}."
                )
        return super().batches(content)

    def encode(self, content: Content) -> Vectors:
        blocks = []
        for name, fit in self.spec["numbers"].items():
            scores = (content.columns[name] - fit["mean"]) / fit["deviation"]
            blocks.append(np.nan_to_num(scores).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS))
            if fit["has_gaps"]:
                blocks.append(np.isnan(scores))
        for name, known in self.spec["categories"].items():
            codes = {category: code for code, category in enumerate(known)}
            found = np.fromiter(map(codes.get, content.columns[name], repeat(-1)), dtype=np.int32)
            blocks.append(found[:, None] == np.arange(len(known)))
        return np.column_stack(blocks).astype(np.float32)


def _fit_numbers(values: NDArray[np.float64]) -> dict[str, float]:
    known = values[~np.isnan(values)]
    fit = {"mean": 0.0, "deviation": 1.0, "has_gaps": len(known) < len(values)}
    if len(known):
        usual = known.clip(
            *np.quantile(known, [OUTLIER_SHARE, 1 - OUTLIER_SHARE], method="nearest")
        )
        varied = usual if np.ptp(usual) else known
        fit |= {
            "mean": float(varied.mean()),
            "deviation": float(varied.std() if np.ptp(varied) else 1),
        }
    return fit


def _fit_categories(name: str, values: np.ndarray) -> list[str]:
    counts = Counter(values)
    if len(counts) > MAX_CATEGORIES:
        notice(
            f"Column {name!r} has {len(counts):,} different values. The {MAX_CATEGORIES} "
            "commonest are told apart, and the rest count as one."
        )
    return sorted(counts, key=lambda value: (-counts[value], value))[:MAX_CATEGORIES]
