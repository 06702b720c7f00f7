"""A project's estimated accuracy, as plain values that `status` and `report` show."""

import json
from contextlib import suppress
from dataclasses import asdict, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from evenhand.evaluation.estimates import Estimator
from evenhand.files import replacing
from evenhand.project.embeddings import CACHE
from evenhand.project.learning import Session
from evenhand.project.shortcuts import side_names
from evenhand.project.status import LEAST_RANDOM_LABELS
from evenhand.training.pool import UNLABELLED
from evenhand.training.slices import sides_of

CURVE = CACHE / "curve.json"
MOST_DOUBTFUL, MOST_SUBGROUPS = 50, 200


def estimate(folder: Path, device: str | None) -> dict[str, Any]:
    session = Session.open(folder, device)
    current, classes = session.round, list(session.state.classes)
    estimator, targets = Estimator(current), current.labels[current.labelled]
    cells = [
        {"class": name, "group": None, **asdict(estimator.within(targets == number))}
        for number, name in enumerate(classes)
        if number in targets
    ]
    groups, subgroups = _groups(session), []
    if groups is not None:
        pairs, counts = np.unique(np.rec.fromarrays([targets, groups]), return_counts=True)
        for number, name in np.sort(pairs[np.argsort(-counts)[:MOST_SUBGROUPS]]).tolist():
            figure = estimator.within((targets == number) & (groups == name))
            subgroups.append({"class": classes[number], "group": name, **asdict(figure)})
    doubtful, progress = estimator.doubtful()[:MOST_DOUBTFUL], estimator.progress()
    shown = session.shown(np.array([row for row, _, _ in doubtful], dtype=np.int64))
    return {
        **asdict(estimator.overall()),
        "per_class": cells,
        "per_group": subgroups,
        "worst_group": _worst(subgroups or cells),
        "progress": progress and asdict(progress),
        "doubtful": [
            item | {"label": classes[current.labels[row]], "likelier": classes[n], "probability": p}
            for item, (row, n, p) in zip(shown, doubtful, strict=True)
        ],
        "corrects_unnamed_shortcut": current.suspect is not None,
    }


def estimates_over_time(
    folder: Path, device: str | None, latest: dict[str, Any]
) -> list[dict[str, Any]]:
    """The estimate from the first so many labels, at growing sizes, and then the `latest`.

    A costly network is not trained for past sizes: only those estimates that were made are shown.
    """
    session = Session.open(folder, device)
    state, current = session.state, session.round
    order = session.rows.searchsorted(list(state.labels))
    stored: dict[str, Any] = {}
    with suppress(OSError, ValueError):
        stored = json.loads((folder / CURVE).read_bytes())
    sizes = {round(20 * 1.5**n) for n in range(30)} | {point["labels"] for point in stored.values()}
    points, settings = {}, json.dumps([state.settings, state.shortcuts, state.size]).encode()
    for size in sorted(size for size in sizes | {len(order)} if size <= len(order)):
        rows = order[:size]
        key = sha256(settings + session.rows[rows].tobytes() + current.labels[rows].tobytes())
        labels = np.full_like(current.labels, UNLABELLED)
        labels[rows] = current.labels[rows]
        earlier, figure = replace(current, labels=labels), stored.get(key.hexdigest())
        random = np.count_nonzero(np.asarray(current.at_random)[rows])
        if size == len(order):
            figure = latest
        elif not (figure or state.costly) and random >= LEAST_RANDOM_LABELS and earlier.can_learn:
            figure = asdict(Estimator(earlier).overall())
        if figure:
            shown = {"accuracy": figure["accuracy"], "interval": figure["interval"]}
            points[key.hexdigest()] = {"labels": size, **shown}
    kept = points if state.costly else dict(list(points.items())[:-1])
    with suppress(OSError), replacing(folder / CURVE) as draft:
        draft.write_text(json.dumps(kept), encoding="utf-8")
    return list(points.values())


def _groups(session: Session) -> np.ndarray | None:
    """For each labelled item: its group, and its side of each confirmed shortcut."""
    current, parts = session.round, []
    if current.pool.group_names:
        parts.append(current.pool.group_names()[current.labelled].tolist())
    for definition, shortcut in session.shortcuts.confirmed:
        survey, names = current.survey, side_names(definition, session.content)
        parts.append([names[n] for n in sides_of(survey, shortcut)[survey.labelled].tolist()])
    return np.array([" / ".join(names) for names in zip(*parts, strict=True)]) if parts else None


def _worst(cells: list[dict[str, Any]]) -> dict[str, Any]:
    """The weakest of the cells that can be judged, and how many cannot."""
    judged = [cell for cell in cells if cell["accuracy"] is not None]
    unknown = {"too_few_to_tell": len(cells) - len(judged)}
    if not judged:
        return {"accuracy": None, "interval": None, **unknown}
    low, high = (min(cell["interval"][end] for cell in judged) for end in (0, 1))
    return min(judged, key=lambda cell: cell["accuracy"]) | {"interval": (low, high), **unknown}
