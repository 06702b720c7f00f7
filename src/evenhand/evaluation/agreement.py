"""How well labellers agree on the items that several of them answered."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any


def agreement(items: Iterable[Mapping[str, str]]) -> dict[str, Any] | None:
    """From each item's label by labeller. `None` if no item has two.

    `share` is how often two labels of one item agree. `alpha` is Krippendorff's, which is 0 for
    what chance would give and 1 for full agreement, and `None` while all labels are of one class.
    """
    shared = [labels for labels in items if len(labels) > 1]
    if not shared:
        return None
    pairs: dict[tuple[str, str], list[bool]] = defaultdict(list)
    classes, differing = Counter[str](), 0.0
    for labels in shared:
        classes.update(labels.values())
        for first, second in combinations(sorted(labels), 2):
            pairs[first, second].append(alike := labels[first] == labels[second])
            differing += 2 * (not alike) / (len(labels) - 1)
    count = classes.total()
    by_chance = (count**2 - sum(n**2 for n in classes.values())) / (count - 1)
    return {
        "items": len(shared),
        "share": 1 - differing / count,
        "alpha": 1 - differing / by_chance if by_chance else None,
        "pairs": [
            {"labellers": list(names), "items": len(found), "share": sum(found) / len(found)}
            for names, found in sorted(pairs.items())
        ],
    }
