"""The commands that run experiments."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from evenhand.cli import display
from evenhand.cli import options as o
from evenhand.cli.display import say
from evenhand.data.names import unused
from evenhand.experiments.recipe import recipe_names
from evenhand.progress import progress

commands = typer.Typer()
Results = Annotated[Path, o.option("-o --output", "DIR", "Folder for the results and report.")]


@commands.command()
def simulate(
    context: typer.Context,
    data: o.Data,
    output: Results,
    text: o.Text = None,
    image: o.Image = None,
    embedding: o.Embedding = None,
    id: o.Id = None,
    label: Annotated[str | None, o.option("--label", "COL", "True labels. Default: label.")] = None,
    split: Annotated[
        str | None, o.option("--split", "COL", "Marks train and test. Default: a quarter is test.")
    ] = None,
    never_ask: Annotated[
        list[str] | None,
        o.option("--never-ask", "VALUE", "Rows of this split serve only as unlabelled data."),
    ] = None,
    also_test: Annotated[
        list[str] | None, o.option("--also-test", "VALUE", "Score on this split too. Repeatable.")
    ] = None,
    edit_of: o.EditOf = None,
    group: o.Group = None,
    hide_groups: Annotated[bool, o.flag("--hide-groups", "Use groups for scoring only.")] = False,
    ignore: o.Ignore = None,
    feature: o.Feature = None,
    classes: o.Classes = None,
    encoder: o.Encoder = None,
    train: o.Train = None,
    steps: o.Steps = None,
    learning_rate: o.LearningRate = None,
    checkpoints: o.Checkpoints = None,
    objective: o.Objective = None,
    strategy: Annotated[
        list[str] | None,
        o.option("--strategy", "A,B", "Default: auto,random,margin,dial. A+rectify wraps only A."),
    ] = None,
    rectify: o.Rectify = False,
    initial: Annotated[
        int | None, o.option("--initial", "N", "Random labels to start from. Default: one batch.")
    ] = None,
    k: o.BatchSize = 20,
    rounds: Annotated[int, o.option("--rounds", "N", "Batches after the start.")] = 10,
    seeds: Annotated[int, o.option("--seeds", "N", "Runs of each strategy.")] = 3,
    all_labels: Annotated[
        bool, o.flag("--all-labels", "Also train on the whole pool, for reference.")
    ] = False,
    cache: Annotated[
        Path | None, o.option("--cache", "DIR", "Keep embeddings here, to share between runs.")
    ] = None,
    encoding: o.Encoding = None,
    device: o.Device = None,
    ray: o.Ray = None,
) -> None:
    """Compare strategies on data that is already labelled."""
    with progress("Loading PyTorch"):
        from evenhand.experiments import simulation

    display.show_comparison(simulation.simulate(**context.params))
    say(f"\nLearning curves: {output / 'report.html'}")


@commands.command()
def reproduce(
    context: typer.Context,
    recipe: Annotated[
        str, typer.Argument(metavar="RECIPE", help=f"{', '.join(recipe_names())}, or a TOML file.")
    ],
    output: Results,
    data: Annotated[
        Path | None, o.option("--data", "DIR", "Where the data set is. Default: data, under -o.")
    ] = None,
    small: Annotated[bool, o.flag("--small", "About 20 minutes on two cores.")] = False,
    seeds: Annotated[int | None, o.option("--seeds", "N", "Default: the recipe's.")] = None,
    device: o.Device = None,
    ray: o.Ray = None,
) -> None:
    """Run an experiment of the DIAL or the VaGeRy paper. Run it again to resume."""
    with progress("Loading PyTorch"):
        from evenhand.experiments import reproduction

    results = reproduction.reproduce(**context.params)
    display.show_comparison(results)
    say(f"\nReport: {output / 'report.html'}")


@commands.command()
def demo(
    output: Annotated[
        Path | None, o.option("-o --output", "DIR", "Default: evenhand-demo.")
    ] = None,
    device: o.Device = None,
) -> None:
    """See it work on coloured digits, with no download."""
    folder = output or Path(unused("evenhand-demo", [path.name for path in Path().iterdir()]))
    with progress("Loading PyTorch"):
        from evenhand.demo import AGREEMENT, run_demo

    outcome = run_demo(folder, device)
    say(
        f"Is a digit low (0 to 4) or high (5 to 9)? In the pool, {AGREEMENT:.0%} of low digits are "
        "orange,\nand as many of the high ones are blue. In the test set, colour says nothing.\n"
    )
    display.show_comparison(outcome.results)
    labelled = outcome.project.status(estimate=False)["labelled"]
    program = "evenhand" if shutil.which("evenhand") else _program()
    project, test = (shlex.quote(str(folder / name)) for name in ("project", "test.csv"))
    say(
        f"\nLearning curves: {folder / 'report.html'}\n\n"
        f"A real project waits with {labelled} labels and a test "
        f"accuracy of {outcome.evaluation.accuracy:.0%}. Carry on with it:\n\n"
        f"  {program} next {project} -o batch.csv    # fill in low or high\n"
        f"  {program} label {project} batch.csv\n"
        f"  {program} evaluate {project} {test}\n\n"
        f"Or label in your browser:\n\n  {program} serve {project}"
    )


def _program() -> str:
    """How to run this installation when it is not on the path, as after `make demo`."""
    return f"{shlex.quote(os.path.relpath(sys.executable))} -m evenhand"
