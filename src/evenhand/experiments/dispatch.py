"""Finishing runs: one after another, one on each core, or over a Ray cluster."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from evenhand.cluster import Cluster
from evenhand.data.encoders.base import SMALL_CNN
from evenhand.errors import counted, notice
from evenhand.experiments.arms import Arm
from evenhand.experiments.runs import Entry, Run
from evenhand.experiments.task import Task
from evenhand.progress import progress

# Below so many training steps in all, starting more processes takes longer than it saves.
STEPS_WORTH_PROCESSES = 10_000


def finish(runs: Sequence[Run], cluster: Cluster | None) -> None:
    """The runs share a task."""
    done = [len(run.journal()) for run in runs]
    if any(done):
        notice(f"Carrying on from {counted(sum(done), 'finished round')} in {runs[0].folder}.")
    left = [run.arm.rounds + 1 - count for run, count in zip(runs, done, strict=True)]
    steps = sum(n * (run.arm.training.steps or 300) for run, n in zip(runs, left, strict=True))
    described, threads = runs[0].task.description, torch.get_num_threads()
    # A small network's steps are too short to share among threads, so each core takes a run.
    variational = any(run.arm.training.rectifier and not run.arm.training.tunes for run in runs)
    small = described["device"] == "cpu" and (described["encoder"] == SMALL_CNN or variational)
    one_each = small and min(threads, len(runs)) > 1 and steps > STEPS_WORTH_PROCESSES
    with progress("Simulating", sum(left) + sum(done)) as advance:
        advance(sum(done))
        if cluster:
            # A network's rounding depends on the threads, so it gets as many as it would here.
            alone = one_each or cluster.on_gpus or not runs[0].arm.training.tunes
            _on_cluster(runs, left, cluster, 1 if alone else threads, advance)
        elif one_each:
            _on_cores(runs, left, min(threads, len(runs)), advance)
        else:
            for run in runs:
                run.finish(advance)


def _on_cores(
    runs: Sequence[Run], left: list[int], workers: int, advance: Callable[[int], None]
) -> None:
    from joblib import Parallel, delayed, parallel_config

    with parallel_config("loky", inner_max_num_threads=1):
        jobs = (delayed(Run.finish)(run) for run in runs)
        finished = Parallel(workers, return_as="generator", batch_size=1)(jobs)
        for _, count in zip(finished, left, strict=True):
            advance(count)


def _on_cluster(
    runs: Sequence[Run],
    left: list[int],
    cluster: Cluster,
    cores: int,
    advance: Callable[[int], None],
) -> None:
    open_runs = [(run, count) for run, count in zip(runs, left, strict=True) if count]
    jobs = ((run.arm, run.seed, run.journal()) for run, _ in open_runs)
    for number, entries in cluster.spread(_journal, runs[0].task, jobs, cores):
        run, count = open_runs[number]
        run.save(entries)
        advance(count)


def _journal(task: Task, job: tuple[Arm, int, list[Entry]]) -> list[Entry]:
    """On a worker, which writes no file."""
    arm, seed, entries = job
    run = Run(task.on(torch.device(task.description["device"])), arm, seed, Path())
    return [entries, *run.journals(entries)][-1]
