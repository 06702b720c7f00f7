"""Finding items by a keyword, or by likeness to a text or to another item."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.data.cache import Embeddings
from evenhand.data.cells import as_text
from evenhand.data.content import Content, Rows
from evenhand.data.encoders.registry import embed
from evenhand.errors import EvenhandError
from evenhand.project.coverage import round_rows
from evenhand.project.embeddings import CACHE, Stock, live_rows
from evenhand.project.log import transaction
from evenhand.project.sources import Sources
from evenhand.project.state import replay

CHUNK_ROWS = 4000


def holding(folder: Path, query: str) -> Rows:
    """The rows whose content, or an image's path, holds every word of the query, in any case."""
    with transaction(folder) as log:
        rows = live_rows(state := replay(log))
    table = Sources(folder, state).table(rows, state.columns.shown)
    columns = [as_text(c) for c in table.columns if _is_readable(c.type)]
    found = np.ones(len(rows), dtype=bool)
    for word in query.split():
        hits = [np.asarray(pc.match_substring(c, word, ignore_case=True)) for c in columns]
        found &= np.any(hits, axis=0)
    return rows[found]


def _is_readable(kind: pa.DataType) -> bool:
    return not (pa.types.is_nested(kind) or pa.types.is_large_binary(kind))


def resembling(folder: Path, device: str | None, query: str | int, count: int) -> Rows:
    """The encoded rows most like a text or a row, by cosine, from the nearest on."""
    stock = Stock.read(folder, device)
    state, rows = stock.state, round_rows(stock)
    rows = rows[stock.askable[rows]]

    def embedded(some: Rows) -> Embeddings:
        spec, keys = state.settings["encoder"], stock.fingerprints[some]
        return embed(folder / CACHE, spec, keys, stock.content(some), lambda: stock.encoder)

    if isinstance(query, int):
        wanted, rows = embedded(np.array([query]))[:][0], rows[rows != query]
    elif state.columns.kind == "text":
        texts = dict.fromkeys(state.columns.content, np.array([query], dtype=object))
        wanted = stock.encoder.encode(Content(texts))[0]
    else:
        raise EvenhandError("Only texts are searched by meaning. Use Similar on an item.")
    if not len(rows):
        return rows
    pool, likeness = embedded(rows), np.empty(len(rows))
    for start in range(0, len(rows), CHUNK_ROWS):
        vectors = pool[start : start + CHUNK_ROWS]
        lengths = np.sqrt(np.einsum("nd,nd->n", vectors, vectors)).clip(min=1e-30)
        likeness[start : start + CHUNK_ROWS] = vectors @ wanted / lengths
    return rows[np.argsort(-likeness, kind="stable")[:count]]
