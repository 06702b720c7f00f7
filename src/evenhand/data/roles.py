"""Deciding, from the user's options and the data, which columns are features."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from evenhand.data.cells import distinct
from evenhand.data.columns import Columns, Kind
from evenhand.data.images import FOLDER_ID, FOLDER_IMAGE
from evenhand.data.names import as_names, find_column, loose, match
from evenhand.data.numbers import in_plain_notation, is_numeric, to_floats
from evenhand.data.reading import Dataset
from evenhand.errors import EvenhandError, listed, notice

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|key|no|number|row|unnamed)($|[\W_]))|[a-z]I[dD]$")
# Columns that give the answer away, ours from `predict` among them.
_RESERVED = {"label", "labels", "split", "prediction"}


@dataclass(frozen=True, kw_only=True)
class Roles:
    """The column options that `init` and `simulate` share, as the user typed them."""

    text: tuple[str, ...] = ()
    image: tuple[str, ...] = ()
    embedding: tuple[str, ...] = ()
    id: tuple[str, ...] = ()
    label: tuple[str, ...] = ()
    split: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    feature: tuple[str, ...] = ()
    edit_of: tuple[str, ...] = ()

    @classmethod
    def of(cls, **options: Any) -> Self:
        return cls(**{role: as_names(names) for role, names in options.items()})

    def names(self) -> list[str]:
        return [name for names in vars(self).values() for name in names]


def assign_columns(dataset: Dataset, typed: Roles) -> Columns:
    header = dataset.table.column_names
    found = {
        role: [find_column(name, header) for name in names] for role, names in vars(typed).items()
    }
    if dataset.is_image_folder:
        found |= {"image": [FOLDER_IMAGE], "id": [FOLDER_ID]}
    roles = Roles.of(**found)
    _check_roles(roles)
    kind: Kind
    numeric: tuple[str, ...]
    if roles.text or roles.image or roles.embedding:
        kind = "text" if roles.text else "image" if roles.image else "embedding"
        content, numeric = roles.text + roles.image + roles.embedding, ()
    else:
        kind = "table"
        content, numeric = _table_features(dataset.table, roles)
    # Nobody can label a vector, so show whatever came with it.
    beside = tuple(n for n in header if n not in roles.names() and not _unfit(n, dataset.table[n]))
    for role, names in (("id", roles.id), ("label", roles.label)):
        if not (names or dataset.is_image_folder) and (name := match(role, header)):
            notice(f"Column {name!r} is not taken as the items' {role}s without --{role} {name}.")
    return Columns(
        kind=kind,
        content=content,
        shown=beside if kind == "embedding" and beside else content,
        numeric=numeric,
        id=next(iter(roles.id), None),
        label=next(iter(roles.label), None),
        groups=roles.group,
    )


def _check_roles(roles: Roles) -> None:
    if sum(map(bool, (roles.text, roles.image, roles.embedding, roles.feature))) > 1:
        raise EvenhandError(
            "Items are of one kind. Give only one of --text, --image, --embedding and --feature; "
            "a folder of images needs none."
        )
    if len(roles.text) > 2:
        raise EvenhandError("Give --text once, or twice for a sentence pair.")
    played: dict[str, str] = {}
    for role, names in vars(roles).items():
        for name in names:
            # An image's path makes a good id, and a group or an id is ignored anyway.
            if name in played and {role, played[name]} not in (
                {"id", "image"},
                {"id", "ignore"},
                {"group", "ignore"},
            ):
                both = f"--{played[name]} and --{role}".replace("_", "-")
                raise EvenhandError(f"Column {name!r} is given as both {both}. Choose one.")
            played[name] = role


def _table_features(table: pa.Table, roles: Roles) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The columns to learn from, and those of them that hold numbers."""
    free = [name for name in table.column_names if name not in roles.names()]
    reasons = {name: _unfit(name, table[name]) for name in free}
    usable = [name for name in table.column_names if name in roles.feature or name in free]
    numeric = [name for name in usable if not reasons.get(name) and is_numeric(table[name])]
    plain = in_plain_notation(table, numeric)
    for name in free:
        if name in numeric:
            reasons[name] = _unfit_numbers(name, to_floats(plain[name]))
        elif not reasons[name]:
            reasons[name] = _unfit_categories(table[name])
    features = tuple(name for name in usable if not reasons.get(name))
    if left_out := [f"{name!r} ({reason})" for name, reason in reasons.items() if reason]:
        notice(f"Not used as features: {', '.join(left_out)}. To use one, pass --feature COL.")
    if not features:
        raise EvenhandError(
            f"No column is left to learn from among {listed(table.column_names, 20)}. "
            "Name the items' content with --text, --image or --embedding."
        )
    return features, tuple(name for name in features if name in numeric)


def _unfit(name: str, column: pa.ChunkedArray) -> str | None:
    if loose(name) in _RESERVED:
        return "by its name, it may give the answer away"
    if pa.types.is_nested(column.type) or "binary" in str(column.type):
        return "it holds lists or bytes; see --embedding and --image"
    return None


def _unfit_categories(column: pa.ChunkedArray) -> str | None:
    values, rows = distinct(column)
    filled = np.array([bool(value.strip()) for value in values.to_pylist()])
    if not filled.any():
        return "it is empty"
    if filled.sum() > max(1, 0.95 * filled[rows].sum()):
        return "it is unique to nearly every row; for prose, use --text"
    return None


def _unfit_numbers(name: str, cells: NDArray[np.float64]) -> str | None:
    """Measurements are often unique per row too, so only those that look like ids go."""
    numbers = cells[~np.isnan(cells)]
    if len(numbers) < 2 or len(np.unique(numbers)) < len(numbers) or (numbers % 1).any():
        return None
    if _ID_NAME.search(name) or np.ptp(numbers) < 2 * len(numbers) or (np.diff(numbers) > 0).all():
        return "it is unique per row, like an id"
    notice(f"Feature {name!r} is unique per row. If it is an id, pass it as --id or --ignore.")
    return None
