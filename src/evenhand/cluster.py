"""Work spread over a Ray cluster. Nothing else imports Ray, and this only once it is asked for."""

import logging
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from evenhand.errors import EvenhandError

CONNECT_SECONDS, RETRIES = 5, 10
Job = TypeVar("Job")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Cluster:
    """Workers need evenhand installed, but share no files with the caller."""

    ray: Any
    on_gpus: bool

    @property
    def device(self) -> str:
        return "cuda" if self.on_gpus else "cpu"

    def spread(
        self,
        work: Callable[[Any, Job], Result],
        shared: object,
        jobs: Iterable[Job],
        cores: int = 1,
    ) -> Iterator[tuple[int, Result]]:
        """Each job's number and `work(shared, job)`, as they finish. A lost job is done again."""
        ray, waiting, running = self.ray, enumerate(jobs), dict[Any, int]()
        most = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
        cores = max(1, min(cores, int(most)))
        # By default Ray ends a worker after each job on a GPU, and with it any loaded model.
        options = {"num_gpus": 1, "max_calls": 0} if self.on_gpus else {}
        task = ray.remote(num_cpus=cores, max_retries=RETRIES, **options)(_on_threads)
        stored = ray.put(shared)
        try:
            while True:
                # Enough to keep a growing cluster busy, without holding every job in memory.
                room = 2 * int(ray.cluster_resources().get("CPU", 1)) + 1 - len(running)
                for number, job in islice(waiting, max(room, 0)):
                    running[task.remote(work, cores, stored, job)] = number
                if not running:
                    return
                (finished,), _ = ray.wait(list(running))
                yield running.pop(finished), ray.get(finished)
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            raise EvenhandError(
                f"A job failed on the Ray cluster, and what was finished is kept. Check that every "
                f"node has this version of evenhand and enough memory. The job said: {cause}"
            ) from error
        finally:
            for unfinished in running:
                ray.cancel(unfinished)


def own_device(device: str | None, cluster: Cluster | None) -> str | None:
    """The caller's. With a cluster it only hands out work, and need have no GPU."""
    return "cpu" if cluster else device


def _on_threads(work: Callable[[Any, Job], Result], cores: int, shared: Any, job: Job) -> Result:
    import torch

    torch.set_num_threads(cores)
    return work(shared, job)


@contextmanager
def connected(address: str | None, device: str | None) -> Iterator[Cluster | None]:
    """The cluster at `HOST:PORT`, `ray://HOST:PORT` or `auto`, or none without an address.

    Its GPUs are used if it has any, unless the device is the CPU. A caller's own connection serves.
    """
    if address is None:
        yield None
        return
    try:
        import ray
    except ImportError as error:
        raise EvenhandError("--ray needs evenhand's extra `ray`: run `pip install ray`.") from error
    ours = not ray.is_initialized()
    try:
        if ours:
            _join(ray, address)
        has_gpus = ray.cluster_resources().get("GPU", 0) > 0
        if device not in (None, "auto", "cpu") and not (has_gpus and device == "cuda"):
            raise EvenhandError(
                f"The cluster offers no device {device!r}. With --ray, leave --device out, or give "
                "cpu, or cuda if it has GPUs."
            )
        yield Cluster(ray, has_gpus and device != "cpu")
    finally:
        if ours:
            ray.shutdown()


def _join(ray: Any, address: str) -> None:
    try:
        if address != "auto":  # Ray itself would go on trying for minutes.
            host, _, port = address.removeprefix("ray://").rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, OverflowError, RuntimeError, ray.exceptions.RayError) as error:
        raise EvenhandError(
            f"Cannot join a Ray cluster at {address!r} ({error}). Give the HOST:PORT that "
            "`ray start --head` printed, or `auto` on one of its nodes."
        ) from error
