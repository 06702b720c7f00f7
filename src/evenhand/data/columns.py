"""The part that each column of the data plays."""

from dataclasses import dataclass
from typing import Any, Literal, Self

Kind = Literal["text", "image", "embedding", "table"]


@dataclass(frozen=True, kw_only=True)
class Columns:
    """`content` is what an item is, and `shown` what a labeller sees of it.

    Of a table's content, `numeric` holds numbers or dates.
    """

    kind: Kind
    content: tuple[str, ...]
    shown: tuple[str, ...]
    numeric: tuple[str, ...] = ()
    id: str | None = None
    label: str | None = None
    groups: tuple[str, ...] = ()

    @property
    def features(self) -> tuple[str, ...]:
        """What the model sees: the content, less any column since named as a group."""
        return tuple(name for name in self.content if name not in self.groups)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in fields.items()
        }
        return cls(**values)
