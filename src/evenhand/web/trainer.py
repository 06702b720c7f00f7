"""Refitting behind the page. Whatever changes during a fit leads to one more fit, not many."""

import threading
from collections.abc import Callable

from evenhand.errors import EvenhandError, notice
from evenhand.web import jobs
from evenhand.web.dispenser import Dispenser
from evenhand.web.ledger import Ledger
from evenhand.web.workers import Worker

LEAST_QUEUE, QUEUE_PER_HELD = 20, 3
# So often, the log is looked at for what commands have written.
POLL_SECONDS = 1.0


class Trainer:
    """`labels` is how many the queue was drawn from, and `error` why the last fit failed."""

    def __init__(
        self, ledger: Ledger, dispenser: Dispenser, worker: Worker, device: str | None
    ) -> None:
        self._ledger, self._dispenser, self._worker, self._device = (
            ledger,
            dispenser,
            worker,
            device,
        )
        self.fitting, self.fits, self.labels = True, 0, 0
        self.error: str | None = None
        self._version, self._encoding = -1, False
        self._woken, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()
        self._worker.close()

    def _run(self) -> None:
        while not self._stopped.is_set():
            self._woken.clear()
            self._attempt(self._refit)
            if self._encoding:
                self._attempt(self._encode)
            self._woken.wait(0.1 if self._encoding else POLL_SECONDS)

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            step()
        except Exception as error:  # Whatever a fit does, labelling goes on.
            known, earlier = isinstance(error, EvenhandError), self.error
            self.error = str(error) if known else f"{type(error).__name__}: {error}"
            if self.error != earlier and not self._stopped.is_set():
                notice(f"Training failed, and labelling goes on. {self.error}")
            self._encoding = False
        self.fitting = False

    def _refit(self) -> None:
        with self._ledger.reading() as (_, state):
            if state.version == self._version:
                return
            self._version, self.fitting = state.version, True
            labels, gradual, held = (
                len(state.labels),
                state.encodes_gradually,
                self._dispenser.held(),
            )
        k = max(LEAST_QUEUE, QUEUE_PER_HELD * len(held))
        queue = self._worker.run(jobs.draw_queue, self._ledger.folder, self._device, k, held)
        self._dispenser.queue, self.labels, self.error = queue, labels, None
        self.fits, self._encoding = self.fits + 1, gradual

    def _encode(self) -> None:
        self._encoding = self._worker.run(jobs.encode_further, self._ledger.folder, self._device)
