"""Matching the names of columns and classes as people type them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

from evenhand.errors import EvenhandError, listed, suggestion

Names = str | Iterable[str] | None

MAX_CLASSES = 1000
_INVISIBLE = dict.fromkeys([0x0, 0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF])
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")


def tidy(text: str) -> str:
    """The text with its accents composed and each run of white space made one space."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def loose(name: str) -> str:
    """What two spellings of a name share, whatever their case, spacing, width or ending."""
    key = tidy(unicodedata.normalize("NFKC", name)).casefold()
    whole = _WHOLE_NUMBER.fullmatch(key)
    return whole[1] if whole else key.removesuffix(".") or key


def seen(name: str) -> str:
    """`loose`, and blind to the characters that copying and exports leave and nobody can see."""
    return loose(name.translate(_INVISIBLE))


def match(name: str, known: Collection[str]) -> str | None:
    """The known name that `name` spells: itself, or else the only one loosely like it."""
    if name in known:
        return name
    key = seen(name)
    alike = [other for other in known if seen(other) == key]
    if len(alike) > 1:
        raise EvenhandError(f"{name!r} could mean any of {listed(alike)}. Spell it exactly.")
    return alike[0] if alike else None


def find_column(name: str, header: Collection[str]) -> str:
    found = match(name, header)
    if found is None:
        raise EvenhandError(
            f"The data has no column {name!r}.{suggestion(name, header)} "
            f"Its columns are {listed(header, 20)}."
        )
    return found


def class_spellings(labels: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """Each label's class: a known one if it spells one, or else its own commonest spelling."""
    counts = Counter(label for label in labels if label)
    if len({seen(label) for label in [*counts, *known]}) > MAX_CLASSES:
        raise EvenhandError(
            f"The labels make more than {MAX_CLASSES:,} classes, which is the limit. "
            "Check that the label column is the right one."
        )
    learnt: dict[str, str] = {}
    return {
        label: match(label, known)
        or learnt.setdefault(seen(label), label.translate(_INVISIBLE) or label)
        for label, _ in counts.most_common()
    }


def as_names(names: Names) -> tuple[str, ...]:
    """An option that takes one name or several, as a tuple."""
    if names is None:
        return ()
    return (names,) if isinstance(names, str) else tuple(str(name) for name in names)


def class_names(names: Names) -> list[str]:
    """Declared classes, from a sequence or from text such as `spam,ham`."""
    classes = [tidy(n) for n in as_names(names.split(",") if isinstance(names, str) else names)]
    if "" in classes or len(set(classes)) < len(classes) or len(classes) > MAX_CLASSES:
        raise EvenhandError(
            f"Classes need distinct, non-empty names, {MAX_CLASSES:,} at most: {listed(classes)}."
        )
    return classes


def unused(name: str, taken: Collection[str]) -> str:
    """`name`, numbered if it is taken."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate
