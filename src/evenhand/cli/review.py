"""The commands that say how good a project's model is, and what it may be leaning on."""

import json
from pathlib import Path
from textwrap import shorten
from typing import Annotated, Any

import typer

from evenhand.cli import options as o
from evenhand.cli.display import say, show_table
from evenhand.errors import counted
from evenhand.project.project import Project
from evenhand.project.status import Status
from evenhand.report import wording

commands = typer.Typer()
LINE, SHOWN, MOST_CELLS, ENOUGH_TAGS = 110, 3, 30, 40


@commands.command()
def audit(
    path: o.ProjectPath,
    confirm: Annotated[
        list[int] | None, o.option("--confirm", "N", "It is a shortcut: correct for it.")
    ] = None,
    dismiss: Annotated[
        list[int] | None, o.option("--dismiss", "N", "It is none. Withdraws a confirmed one.")
    ] = None,
    keyword: Annotated[
        list[str] | None, o.option("--keyword", "WORD", "A word that must not decide the class.")
    ] = None,
    tags: Annotated[
        Path | None,
        o.option("--tags", "FILE", "Import its id and tag. A new file gets the items to tag."),
    ] = None,
    as_json: o.Json = False,
    encoding: o.Encoding = None,
    device: o.Device = None,
) -> None:
    """List the likely shortcuts, judge them, or name your own."""
    project, new_file = Project(path, device=device), tags is not None and not tags.exists()
    if judged := bool(confirm or dismiss or keyword or (tags and not new_file)):
        project.judge(
            confirm=confirm or (), dismiss=dismiss or (), keyword=keyword,
            tags=None if new_file else tags, encoding=encoding,
        )  # fmt: skip
        current = project.status(estimate=False)
        say(f"The project has {counted(current['shortcuts'], 'confirmed shortcut')}.")
        if tags and not new_file:
            more = " Give --tags a new file to get more items." * (current["tags"] < ENOUGH_TAGS)
            say(f"It has {counted(current['tags'], 'tag')}, and {ENOUGH_TAGS} are enough.{more}")
    if new_file:
        say(
            f"Wrote {counted(len(project.to_tag(tags)), 'item')} to {tags}. In the 'tag' column, "
            "say which side of the shortcut each is on, such as indoors or outdoors. Then run this "
            "again."
        )
    elif as_json:
        say(json.dumps(project.audit(), indent=2))
    elif not judged:
        _show_findings(project.audit(), path)


@commands.command()
def report(
    path: o.ProjectPath,
    output: Annotated[
        Path | None, o.option("-o --output", "FILE", "Default: report.html in the project.")
    ] = None,
    device: o.Device = None,
) -> None:
    """Write the estimates and the audit as a page."""
    say(f"Wrote {Project(path, device=device).report(output)}.")


def show_estimate(status: Status) -> None:
    if not (estimate := status["estimate"]):
        say(f"\nAccuracy: {status['no_estimate']}")
        return
    say("\n" + "\n".join(wording.headlines(estimate)) + "\n")
    names, cells = 1 + bool(estimate["per_group"]), estimate["per_class"] + estimate["per_group"]
    rows = (
        [*(c["class"], c["group"] or "all")[:names], f"{c['random_labels']:,}", wording.figure(c)]
        for c in cells[:MOST_CELLS]
    )
    show_table([*("Class", "Group")[:names], "Random labels", "Accuracy"], rows, names)
    if cells[MOST_CELLS:]:
        say(f"`report` and --json have {len(cells) - MOST_CELLS} more.")
    if doubtful := estimate["doubtful"]:
        say("\nLabels that look wrong; `report` and --json have any more:")
        for item in doubtful[:5]:
            say(_line(f"{item['id']} is {item['label']}, more like {item['likelier']}:", item))


def _show_findings(findings: list[dict[str, Any]], path: Path) -> None:
    for finding in findings:
        say(wording.title(finding))
        for side in finding["sides"]:
            say(f"  {wording.side(side)}")
            if side["clues"]:
                say(f"    Telling: {', '.join(side['clues'])}")
            count = SHOWN if len(finding["sides"]) < 4 else 1
            for item in side["examples"][:count]:
                say("  " + _line("-", item))
            for item in side["exceptions"][:count]:
                say("  " + _line(f"- but labelled {item['label']}:", item))
        say("")
    if not findings:
        say("Nothing stands out yet. You can still name a shortcut with --keyword or --tags.")
        return
    say(
        "If the sides differ in something that must not decide the class, run "
        f"`evenhand audit {path} --confirm N`.\nIf not, use --dismiss N. `evenhand report {path}` "
        "shows them as a page, with any images."
    )


def _line(start: str, item: dict[str, Any]) -> str:
    content = item["content"] or item["id"]
    return f"  {start} {shorten(content, LINE, placeholder='...') if ' ' in content else content}"
