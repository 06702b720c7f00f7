"""What a user is told: errors that stop a command, and notices that do not."""

import logging
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from itertools import islice
from numbers import Integral

# With logging unconfigured, Python prints a warning's bare text to standard error.
notice = logging.getLogger("evenhand").warning


class EvenhandError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy."""


class StorageError(EvenhandError):
    """The project could not be read or written just now. The same request may work later."""


def listed(values: Collection[object], limit: int = 5) -> str:
    """The first few values, quoted, and how many more there are."""
    shown = [repr(_shortened(str(value))) for value in islice(values, limit)]
    more = f" and {len(values) - limit:,} more" if len(values) > limit else ""
    return ", ".join(shown) + more


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence offering the nearest known name, with a leading space, or nothing."""
    near = get_close_matches(name, list(known), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""


def check_choice(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise EvenhandError(
            f"There is no {what} {name!r}.{suggestion(str(name), known)} "
            f"Choose from {listed(known, 30)}."
        )


def check_count(what: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise EvenhandError(f"{what} must be a whole number of at least {minimum}, not {value!r}.")


def _shortened(text: str) -> str:
    return text if len(text) <= 80 else f"{text[:38]}...{text[-38:]}"
