"""What the benchmarks share: the data folder, the command line, timing and tables."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd


def arguments(description, *, data=True, more=None):
    parser = argparse.ArgumentParser(description=description)
    if data:
        parser.add_argument("data", type=Path, help="folder of data sets; see docs/results.md")
    parser.add_argument("work", type=Path, help="scratch folder; finished parts in it are reused")
    if more:
        more(parser)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    return options


def split(data, name, part, rows=None):
    """A fixed random sample of one split, with ids."""
    table = pd.read_parquet(data / f"{name}.parquet")
    table = table[table.pop("split") == part]
    table = table.sample(min(rows or len(table), len(table)), random_state=0)
    return table.assign(id=[f"{name}-{row}" for row in table.index]).reset_index(drop=True)


def timed(*command):
    """Seconds for a Python command in a new process, and what it printed."""
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return time.perf_counter() - started, done.stdout


def evenhand(*command):
    return timed("-m", "evenhand", *command)


def resumed(path, measure):
    """The table that `measure` makes, kept in `path` so that an interrupted run carries on."""
    if not path.exists():
        pd.DataFrame(measure()).to_csv(path, index=False)
    return pd.read_csv(path)


def show(table, form="{:.2f}"):
    print(table.to_string(float_format=form.format), end="\n\n", flush=True)
