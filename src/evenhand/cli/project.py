"""The commands that work on a project. Their options are named as `Project`'s arguments are."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from evenhand.cli import display
from evenhand.cli import options as o
from evenhand.cli.display import say
from evenhand.cli.review import show_estimate
from evenhand.errors import counted
from evenhand.project.project import Project

commands = typer.Typer()
STANDARD_OUTPUT = Path("-")


@commands.command()
def init(
    context: typer.Context,
    path: o.ProjectPath,
    data: o.Data,
    text: o.Text = None,
    image: o.Image = None,
    embedding: o.Embedding = None,
    id: o.Id = None,
    label: o.Label = None,
    labels_are_random: o.LabelsAreRandom = False,
    group: o.Group = None,
    ignore: o.Ignore = None,
    feature: o.Feature = None,
    classes: o.Classes = None,
    encoder: o.Encoder = None,
    train: o.Train = None,
    steps: o.Steps = None,
    learning_rate: o.LearningRate = None,
    checkpoints: o.Checkpoints = None,
    objective: o.Objective = None,
    strategy: o.Strategy = None,
    rectify: o.Rectify = False,
    encoding: o.Encoding = None,
    device: o.Device = None,
    ray: o.Ray = None,
) -> None:
    """Make a project from a table or a folder of images.

    With none of --text, --image and --embedding, the table's other columns are the features.
    """
    project = Project.init(**context.params)
    if project.created:
        display.show_added(project.created)
    display.show_settings(project.status(estimate=False))
    say(f"Label with `evenhand serve {path}`, or `evenhand next {path} -o batch.csv`.", err=True)


@commands.command("set")
def set_(
    context: typer.Context,
    path: o.ProjectPath,
    encoder: o.Encoder = None,
    train: o.Train = None,
    steps: o.Steps = None,
    learning_rate: o.LearningRate = None,
    checkpoints: o.Checkpoints = None,
    strategy: o.Strategy = None,
    objective: o.Objective = None,
    group: o.Group = None,
    rectify: Annotated[
        bool | None, o.flag("--rectify/--no-rectify", "Turn the VaGeRy rectifier on or off.")
    ] = None,
    device: o.Device = None,
) -> None:
    """Change the model, strategy or groups.

    --group replaces the groups, and --group '' drops them. --objective auto leaves the objective
    to the strategy; --steps 0 and --learning-rate 0 restore their defaults.
    """
    project = Project(path, device=device)
    options = _call_options(context)
    options["group"] = group or None
    project.set(**options)
    display.show_settings(project.status(estimate=False))


@commands.command()
def add(
    context: typer.Context,
    path: o.ProjectPath,
    data: o.Data,
    never_ask: Annotated[bool, o.flag("--never-ask", "Use them only as unlabelled data.")] = False,
    edit_of: o.EditOf = None,
    label: o.Label = None,
    labels_are_random: o.LabelsAreRandom = False,
    id_prefix: Annotated[str, o.option("--id-prefix", "TEXT", "Put this before each id.")] = "",
    encoding: o.Encoding = None,
    device: o.Device = None,
    ray: o.Ray = None,
) -> None:
    """Add items. Those that the project has already are skipped."""
    display.show_added(Project(path, device=device).add(**_call_options(context)))


@commands.command()
def encode(path: o.ProjectPath, device: o.Device = None, ray: o.Ray = None) -> None:
    """Encode the rest of a large pool. You can go on labelling meanwhile."""
    Project(path, device=device).encode(ray=ray)
    say("Every item is encoded.")


@commands.command()
def remove(path: o.ProjectPath, ids: Annotated[list[str], typer.Argument(metavar="ID...")]) -> None:
    """Take items out of the pool, training and exports."""
    say(f"Removed {counted(Project(path).remove(ids), 'item')}.")


@commands.command("next")
def next_(
    path: o.ProjectPath,
    k: o.BatchSize = 20,
    strategy: o.Strategy = None,
    seed: Annotated[int, o.option("--seed", "N", "Another seed gives another batch.")] = 0,
    output: o.Output = None,
    label_studio: Annotated[
        bool, o.flag("--label-studio", "Write its tasks to -o, and their config beside them.")
    ] = False,
    device: o.Device = None,
) -> None:
    """Write the next batch to label."""
    project = Project(path, device=device)
    batch = project.next(
        k, strategy=strategy, seed=seed, output=output or STANDARD_OUTPUT, label_studio=label_studio
    )
    if output and label_studio:
        say(
            f"Wrote {counted(len(batch), 'task')}, and their labelling config in "
            f"{output.with_suffix('.xml')}. Label them in Label Studio, export JSON, and give that "
            f"to `evenhand label {path}`.",
            err=True,
        )
    elif output and len(batch):
        say(
            f"Wrote {counted(len(batch), 'item')}. Fill in the 'label' column, then run "
            f"`evenhand label {path} {output}`.",
            err=True,
        )


@commands.command()
def label(
    path: o.ProjectPath,
    file: Annotated[
        Path,
        typer.Argument(help="A table with id, label and perhaps skip, or Label Studio's JSON."),
    ],
    overwrite: Annotated[bool, o.flag("--overwrite", "Allow existing labels to change.")] = False,
    by: Annotated[
        str | None, o.option("--by", "NAME", "Who labelled. Default: your login.")
    ] = None,
    encoding: o.Encoding = None,
) -> None:
    """Import labels: all of the file, or none of it."""
    display.show_imported(Project(path).label(file, overwrite=overwrite, by=by, encoding=encoding))


@commands.command()
def serve(
    context: typer.Context,
    path: o.ProjectPath,
    port: Annotated[
        int | None, o.option("--port", "N", "Default: 8642, or any that is free.")
    ] = None,
    host: Annotated[
        str, o.option("--host", "ADDRESS", "Default: this machine alone. Any other takes a token.")
    ] = "127.0.0.1",
    overlap: Annotated[
        float, o.option("--overlap", "SHARE", "Of the items, so many get a second labeller.")
    ] = 0.0,
    browser: Annotated[bool, o.flag("--browser/--no-browser", "Open the page.")] = True,
    device: o.Device = None,
) -> None:
    """Label in a browser, while the model learns."""
    from evenhand.web import server

    server.serve(**context.params)


@commands.command()
def undo(path: o.ProjectPath) -> None:
    """Take back the last import of labels."""
    say(f"Took back an import of {counted(Project(path).undo(), 'answer')}.")


@commands.command()
def classes(
    path: o.ProjectPath,
    add: Annotated[list[str] | None, o.option("--add", "NAME", "Declare a class.")] = None,
    rename: Annotated[
        tuple[str, str] | None, o.option("--rename", "OLD NEW", "Rename one.")
    ] = None,
    merge: Annotated[tuple[str, str] | None, o.option("--merge", "OLD INTO", "Join two.")] = None,
) -> None:
    """List, add, rename or merge classes."""
    display.show_classes(Project(path).classes(add=add, rename=rename, merge=merge))


@commands.command()
def status(
    path: o.ProjectPath,
    as_json: o.Json = False,
    estimate: Annotated[
        bool | None,
        o.flag("--estimate/--no-estimate", "Default: estimate, unless the network is costly."),
    ] = None,
    device: o.Device = None,
) -> None:
    """Show counts, classes, settings and the estimated accuracy."""
    current = Project(path, device=device).status(estimate=estimate)
    if as_json:
        say(json.dumps(current, indent=2))
    else:
        display.show_status(current)
        show_estimate(current)


@commands.command()
def predict(
    path: o.ProjectPath,
    data: o.Data,
    output: o.Output = None,
    encoding: o.Encoding = None,
    device: o.Device = None,
) -> None:
    """Predict each row's class, using every label so far."""
    rows = Project(path, device=device).predict(
        data, output=output or STANDARD_OUTPUT, encoding=encoding
    )
    if output:
        say(f"Wrote {counted(len(rows), 'prediction')} to {output}.", err=True)


@commands.command()
def evaluate(
    path: o.ProjectPath,
    data: o.Data,
    label: o.Label = None,
    as_json: o.Json = False,
    encoding: o.Encoding = None,
    device: o.Device = None,
) -> None:
    """Score the model on labelled test data, overall and by group."""
    scores = Project(path, device=device).evaluate(data, label=label, encoding=encoding)
    if as_json:
        say(json.dumps(asdict(scores), indent=2))
    else:
        display.show_evaluation(scores)


@commands.command()
def export(
    path: o.ProjectPath,
    output: o.Output = None,
    model: Annotated[Path | None, o.option("--model", "DIR", "Write the model here.")] = None,
    onnx: Annotated[bool, o.flag("--onnx", "Write the model as ONNX too.")] = False,
    log: Annotated[bool, o.flag("--log", "Write the history in place of the labels.")] = False,
    device: o.Device = None,
) -> None:
    """Write the labelled items, the model or the log."""
    printed = None if model and not log else STANDARD_OUTPUT
    rows = Project(path, device=device).export(output or printed, model=model, onnx=onnx, log=log)
    if model:
        say(f"Wrote the model to {model}. Open it with evenhand.load_model.", err=True)
    if output:
        say(f"Wrote {counted(len(rows), 'row')} to {output}.", err=True)


def _call_options(context: typer.Context) -> dict[str, Any]:
    return {name: value for name, value in context.params.items() if name not in ("path", "device")}
