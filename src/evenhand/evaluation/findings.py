"""Ways to divide the pool that the labels follow, for a person to judge as shortcuts or not."""

import numpy as np
import torch
from torch import Tensor

from evenhand.selection.coverage import cover
from evenhand.selection.evidence import Rows
from evenhand.training.round import Round
from evenhand.training.slices import (
    ALIKE,
    along_the_classes,
    association,
    refined,
    sides_of,
    tag_logits,
)
from evenhand.training.survey import Survey

LEADING_COMPONENTS, MOST_CLUSTERINGS = 8, 3
# A finding goes with the labels at least so strongly, and with at least this chi-squared.
LEAST_ASSOCIATION, LEAST_EVIDENCE = 0.2, 8
LEAST_SHARE = 0.03
FIRST_TAGS, LATER_TAGS, SHORTLIST = 20, 10, 400


def strength(survey: Survey, sides: Tensor) -> float:
    """How closely the labels follow the sides, from 0 to 1."""
    return association(sides[survey.labelled[survey.fair]], survey.targets[survey.fair])


def is_notable(survey: Survey, sides: Tensor, evidence: float = LEAST_EVIDENCE) -> bool:
    value, divides = (
        strength(survey, sides),
        sides.bincount().max() <= (1 - LEAST_SHARE) * len(sides),
    )
    return bool(divides) and value >= LEAST_ASSOCIATION and len(survey.fair) * value**2 >= evidence


def clusterings(current: Round) -> list[Tensor]:
    """Each surveyed item's side, in the clusterings that the labels follow and that are new.

    The first is found from the classes, and the rest from the pool's leading directions.
    """
    survey, pool = current.survey, current.pool
    known = [sides_of(survey, each) for each in (*pool.known_shortcuts, *pool.dismissed)]
    starts = (survey.components[:, :LEADING_COMPONENTS] > 0).long().T
    found = []
    for mixture in [
        along_the_classes(survey),
        *(refined(survey, s) for s in starts),
    ]:
        sides = mixture.sides(survey.features)
        if is_notable(survey, sides) and all(association(sides, other) < ALIKE for other in known):
            found.append(sides)
            known.append(sides)
    return found[:MOST_CLUSTERINGS]


def to_tag(current: Round) -> Rows:
    """First the labelled items that surprise the model, and then items of unclear side."""
    survey, tags = current.survey, current.pool.tags
    tagged = survey.rows.searchsorted(tags.rows) if tags else survey.rows[:0]
    if tags is None or len(tagged) < FIRST_TAGS or not np.ptp(tags.sides):
        count = max(FIRST_TAGS - len(tagged), LATER_TAGS)
        return survey.rows[_surprising(survey, np.isin(survey.labelled, tagged), count)]
    first, second = tag_logits(survey, tags).topk(2, dim=1).values.T
    free = np.setdiff1d(np.flatnonzero(current.pool.askable[survey.rows]), tagged)
    unclear = free[(first - second)[free].argsort()[:SHORTLIST].cpu().numpy()]
    if len(unclear) > LATER_TAGS:
        points = survey.features[unclear]
        unclear = unclear[
            cover(points, torch.ones_like(points[:, 0]), survey.features[tagged], LATER_TAGS)
        ]
    return np.asarray(survey.rows[unclear])


def _surprising(survey: Survey, done: np.ndarray, count: int) -> Rows:
    """The classes take turns. Each gives a typical item for every three that it fits worst."""
    targets = survey.targets.cpu().numpy()
    fits = (
        survey.fit.of_rows(survey.rows[survey.labelled])
        .cpu()
        .numpy()[np.arange(len(targets)), targets]
    )
    turns, rng = np.full(len(targets), np.inf), np.random.default_rng(0)
    for number in np.unique(targets):
        own = np.flatnonzero((targets == number) & ~done)
        own = own[np.argsort(fits[own], kind="stable")]
        turns[own] = np.arange(len(own)) * 4 / 3
        typical = rng.permutation(own[len(own) // 2 :])
        turns[typical] = np.minimum(turns[typical], 4 * np.arange(len(typical)) + 0.5)
    return survey.labelled[np.argsort(turns, kind="stable")[: min(count, int((~done).sum()))]]
