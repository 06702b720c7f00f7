"""Heavy work, in processes of its own, where it can neither slow the page nor bring it down."""

import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from typing import Any, TypeVar

from joblib.externals.loky import ProcessPoolExecutor

from evenhand.errors import EvenhandError

Result = TypeVar("Result")


class Worker:
    """One process, started when it is first needed and again if it dies."""

    def __init__(self) -> None:
        self._lock, self._closed = threading.Lock(), False
        self._executor: Any = None

    def run(self, job: Callable[..., Result], *arguments: object) -> Result:
        with self._lock:
            if self._closed:
                raise EvenhandError("The server is stopping.")
            # The server and a browser keep a core to themselves.
            threads = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) - 1))}
            self._executor = executor = self._executor or ProcessPoolExecutor(
                1,
                initializer=_settle_in,
                initargs=(os.getpid(),),
                env={} if "OMP_NUM_THREADS" in os.environ else threads,
            )
        try:
            result: Result = executor.submit(_quietly, job, *arguments).result()
        except BrokenExecutor as error:
            self._executor = None
            raise EvenhandError("Its process ended, perhaps for lack of memory.") from error
        return result

    def close(self) -> None:
        with self._lock:
            self._closed = True
            if self._executor:
                self._executor.shutdown(kill_workers=True)


def _settle_in(server: int) -> None:
    def end_with_the_server() -> None:
        while os.getppid() == server:
            time.sleep(0.5)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the server, which ends this.
    if hasattr(os, "nice"):
        os.nice(10)
    threading.Thread(target=end_with_the_server, daemon=True).start()


def _quietly(job: Callable[..., Result], *arguments: object) -> Result:
    from evenhand.progress import as_one_step

    with as_one_step():
        return job(*arguments)
