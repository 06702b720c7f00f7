"""Handing out items, so that nobody waits and nobody is given what another holds."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from evenhand.project.embeddings import Stock, live_rows
from evenhand.project.state import State, labels_by

# A page that has not been heard from for so long gives its items back.
LEASE_SECONDS = 180
RANDOM = "random"


class Offer(NamedTuple):
    """A row, how it was drawn, and perhaps the model's class and its probability."""

    row: int
    drawn: str
    guess: tuple[str, float] | None = None


@dataclass
class _Hand:
    offers: list[Offer]
    heard: float = field(default_factory=time.monotonic)


class Dispenser:
    """The `queue` is the model's. When that runs out, items are drawn at random.

    The share `overlap` of the items is also offered to a second person. Callers hold the ledger.
    """

    def __init__(self, stock: Stock, overlap: float) -> None:
        self.queue: list[Offer] = []
        self._overlap, self._hands = overlap, dict[str, _Hand]()
        self.restock(stock)

    def restock(self, stock: Stock) -> None:
        rows = live_rows(stock.state)
        rows = rows[stock.askable[rows]]
        self._distinct = rows[np.unique(stock.fingerprints[rows], return_index=True)[1]]
        self._contents, self._pool = stock.fingerprints, (stock.state.size, {*stock.state.removed})

    def suits(self, state: State) -> bool:
        return self._pool == (state.size, state.removed)

    def held(self) -> list[int]:
        oldest = time.monotonic() - LEASE_SECONDS
        self._hands = {tab: hand for tab, hand in self._hands.items() if hand.heard > oldest}
        return [offer.row for hand in self._hands.values() for offer in hand.offers]

    def deal(
        self, state: State, tab: str, by: str, claimed: Sequence[Offer], count: int
    ) -> list[Offer]:
        """All that this tab is to hold: what it `claimed` or had, as far as it may, and more."""
        earlier = self._hands.pop(tab, _Hand([])).offers
        held = set(self._contents[self.held()].tolist())
        answered = set(self._contents[list(state.answers)].tolist())
        guesses = {offer.row: offer.guess for offer in earlier}

        def free(offers: Iterator[Offer]) -> Iterator[Offer]:
            for offer in offers:
                content = int(self._contents[offer.row])
                wanted = content not in answered or self._wants_second(state, offer.row, by)
                if wanted and content not in held and offer.row not in state.removed:
                    held.add(content)
                    yield offer

        kept = (offer._replace(guess=guesses.get(offer.row)) for offer in claimed)
        seconds = (
            Offer(row, state.answers[row].drawn)
            for row in (state.voices if self._overlap else ())
            if self._wants_second(state, row, by)
        )
        sources = chain(kept, earlier, seconds, self.queue, self._at_random())
        self._hands[tab] = _Hand(offers := list(islice(free(sources), count)))
        return offers

    def _wants_second(self, state: State, row: int, by: str) -> bool:
        """By the item's content, so that the same items overlap after a restart."""
        if self._contents[row] % 1000 >= 1000 * self._overlap:
            return False
        opinions = state.opinions.get(row, {})
        return row in state.voices and by not in opinions and len(labels_by(opinions)) == 1

    def _at_random(self) -> Iterator[Offer]:
        rng = np.random.default_rng()
        # A few draws nearly always do, and spare shuffling a large pool.
        for size in (min(64, len(self._distinct)), len(self._distinct)):
            for row in rng.choice(self._distinct, size, replace=False).tolist():
                yield Offer(row, RANDOM)
