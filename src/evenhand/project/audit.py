"""Listing a project's shortcuts, confirmed and suspected, in a form that a person can judge."""

from collections import Counter
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from torch import Tensor

from evenhand.evaluation.clues import Clues
from evenhand.evaluation.findings import clusterings, is_notable, strength
from evenhand.project.learning import Session
from evenhand.project.shortcuts import Definition, known_sides, side_names
from evenhand.training.slices import ALIKE, association, examples_of, sides_of

MOST_NAMED, MOST_SIDES = 3, 10
EXAMPLES, CLUES = 4, 8
# A word is one of thousands that were tried, so chance has more room.
WORD_EVIDENCE = 15


def findings(session: Session) -> list[dict[str, Any]]:
    """The confirmed shortcuts and then the suspected, each with its `number` and `definition`."""
    session.check_two_classes()
    survey, columns = session.round.survey, session.state.columns
    content = session.content().take(survey.rows) if columns.kind in ("text", "table") else None
    clues = Clues(content, columns.kind) if content else None
    listed = [(d, sides_of(survey, s), "confirmed") for d, s in session.shortcuts.confirmed]
    suspected = [*_clusters(session), *(_named(session, clues) if clues else ())]
    suspected.sort(key=lambda entry: (entry[2] != "corrected", -strength(survey, entry[1])))
    return [
        {
            "number": number,
            "state": state,
            "kind": definition["kind"],
            "name": definition.get("name"),
            "strength": strength(survey, sides),
            "sides": _sides(session, clues, definition, sides.cpu().numpy()),
            "definition": definition,
        }
        for number, (definition, sides, state) in enumerate([*listed, *suspected], start=1)
    ]


def _clusters(session: Session) -> Iterator[tuple[Definition, Tensor, str]]:
    current = session.round
    survey, suspect = current.survey, current.suspect
    for found in clusterings(current):
        sides = (found.bincount() > 0).cumsum(dim=0)[found] - 1  # With no number left unused.
        shown, digits = examples_of(survey, sides), len(str(int(sides.max()) + 1))
        definition = {
            "key": f"clusters:{sha256(sides.cpu().numpy().tobytes()).hexdigest()[:16]}",
            "kind": "clusters",
            "rows": session.rows[shown.rows].tolist(),
            "sides": [f"cluster {number + 1:0{digits}}" for number in shown.sides],
        }
        corrected = suspect and association(sides, suspect.sides(survey.features)) >= ALIKE
        yield definition, sides, "corrected" if corrected else "suspected"


def _named(session: Session, clues: Clues) -> list[tuple[Definition, Tensor, str]]:
    """The words or columns that the labels follow most closely."""
    survey, columns = session.round.survey, session.state.columns
    kind, names, evidence = "column", list(columns.features), {}
    if columns.kind == "text":
        fair, targets = survey.labelled[survey.fair], survey.targets[survey.fair].cpu().numpy()
        common = [number for number, _ in Counter(targets.tolist()).most_common(MOST_SIDES)]
        words = (word for n in common for word in clues.telling(targets == n, fair, MOST_NAMED))
        kind, names, evidence = "word", list(dict.fromkeys(words)), {"evidence": WORD_EVIDENCE}
    found, content = [], session.content()
    for name in names:
        definition = {"key": f"{kind}:{name}", "kind": kind, "name": name}
        if definition["key"] in session.state.shortcuts:
            continue
        # A column's sides are named from the whole pool. A word's need only the survey's texts.
        if kind == "word":
            values = known_sides(definition, content.take(survey.rows))
        else:
            values = known_sides(definition, content)[survey.rows]
        if is_notable(survey, sides := torch.tensor(values).to(survey.targets), **evidence):
            found.append((definition, sides, "suspected"))
    return sorted(found, key=lambda entry: -strength(survey, entry[1]))[:MOST_NAMED]


def _sides(
    session: Session, clues: Clues | None, definition: Definition, sides: np.ndarray
) -> list[dict[str, Any]]:
    """The largest sides. `exceptions` are labelled items that are not of the side's usual class."""
    survey, classes = session.round.survey, list(session.state.classes)
    names, targets = side_names(definition, session.content), survey.targets.cpu().numpy()
    fair = np.isin(np.arange(len(targets)), survey.fair)
    rng, described = np.random.default_rng(0), []
    for side, size in Counter(sides.tolist()).most_common(MOST_SIDES):
        members, labelled = sides == side, sides[survey.labelled] == side
        counts = Counter(
            targets[labelled & fair].tolist() or targets[labelled].tolist()
        ).most_common()
        odd = np.flatnonzero(labelled & (targets != (counts[0][0] if counts else -1)))
        # Items from deep within the side, so that none is merely on the border.
        centre = survey.features[members].mean(dim=0) - survey.features.mean(dim=0)
        depth = (survey.features @ centre).cpu().numpy()
        odd = odd[np.argsort(-depth[survey.labelled[odd]])]
        typical = np.flatnonzero(members & (depth >= np.median(depth[members])))
        exceptions = session.shown(survey.rows[survey.labelled[odd[:EXAMPLES]]])
        described.append(
            {
                "name": names[side],
                "share": size / len(sides),
                "labels": {classes[number]: count for number, count in counts},
                "clues": clues.telling(members, slice(None), CLUES) if clues else [],
                "examples": session.shown(survey.rows[rng.permutation(typical)[:EXAMPLES]]),
                "exception_count": len(odd),
                "exceptions": [
                    item | {"label": classes[targets[n]]}
                    for item, n in zip(exceptions, odd, strict=False)
                ],
            }
        )
    return described
