"""What a person can read in items: words of texts and values of columns, and whom they go with."""

import re
from functools import cached_property

import numpy as np

from evenhand.data.content import Content, Rows

LEAST_DOCUMENTS, MOST_WORDS = 5, 20_000
# A clue is telling if it is at least so much commoner on one side than elsewhere.
LEAST_DIFFERENCE = 0.03


def containing(content: Content, word: str) -> Rows:
    """1 for the items that hold the word or phrase, in any case. If none has it whole, in part."""
    texts = [" ".join(parts).lower() for parts in zip(*content.columns.values(), strict=True)]
    whole = re.compile(rf"(?<!\w){re.escape(word.lower())}(?!\w)")
    found = np.array([bool(whole.search(text)) for text in texts])
    return (found if found.any() else np.array([word.lower() in t for t in texts])).astype(np.int64)


def column_sides(values: np.ndarray) -> tuple[Rows, list[str]]:
    """Each item's side and the sides' names: a category, or a half of the numbers."""
    if values.dtype != object:
        known = values[~np.isnan(values)]
        cut = np.quantile(known, 0.5, method="lower") if len(known) else 0
        if not (known > cut).any():
            cut = known[known < cut].max(initial=-np.inf)
        halves = np.where(values > cut, f"over {cut:g}", f"up to {cut:g}")
        values = np.where(np.isnan(values), "", halves)
    names, sides = np.unique(values.astype(str), return_inverse=True)
    return sides, [name or "missing" for name in names.tolist()]


class Clues:
    """Which of some items has each word, or each value of a column."""

    def __init__(self, content: Content, kind: str) -> None:
        self._content, self._kind = content, kind

    def telling(self, members: np.ndarray, among: Rows | slice, count: int) -> list[str]:
        """The clues that most set the members apart from the rest of the items `among`."""
        names, matrix = self._table
        matrix = matrix[among]
        if not (len(names) and members.any() and not members.all()):
            return []
        inside, outside = (np.asarray(matrix[m].mean(axis=0)).ravel() for m in (members, ~members))
        overall = np.asarray(matrix.mean(axis=0)).ravel()
        scores = (inside - outside) / np.sqrt(overall * (1 - overall) + 1e-9)
        best = np.argsort(-np.where(inside - outside >= LEAST_DIFFERENCE, scores, 0), kind="stable")
        return [names[n] for n in best[:count] if inside[n] - outside[n] >= LEAST_DIFFERENCE]

    @cached_property
    def _table(self) -> tuple[list[str], np.ndarray]:
        columns, size = self._content.columns, len(self._content)
        if self._kind == "table":
            from scipy.sparse import csr_array, hstack

            found = {name: column_sides(values) for name, values in columns.items()}
            names = [f"{name}: {side}" for name, (_, sides) in found.items() for side in sides]
            ones = (csr_array((np.ones(size), (np.arange(size), s))) for s, _ in found.values())
            return names, hstack(list(ones), format="csr")
        if self._kind == "text":
            from sklearn.feature_extraction.text import CountVectorizer

            counter = CountVectorizer(
                binary=True,
                token_pattern=r"[#@]?\w+",
                min_df=LEAST_DOCUMENTS,
                max_features=MOST_WORDS,
            )
            try:
                matrix = counter.fit_transform(map(" ".join, zip(*columns.values(), strict=True)))
                return counter.get_feature_names_out().tolist(), matrix
            except ValueError:  # No word is in enough texts.
                pass
        return [], np.empty((size, 0))
