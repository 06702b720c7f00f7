import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
import typer

from evenhand import Project
from evenhand.cli import app
from evenhand.data.encoders.registry import DEFAULTS
from evenhand.data.reading import read_data
from evenhand.data.writing import write_table

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language, pages=PAGES):
    pattern = rf"```{language}\n(.*?)```"
    return [code for page in pages for code in re.findall(pattern, page.read_text(), re.DOTALL)]


def shell_lines(pages):
    text = "".join(blocks("sh", pages)).replace("\\\n", "")
    return [shlex.split(line, comments=True) for line in re.findall(r"(?m)^evenhand (.*)", text)]


@pytest.mark.parametrize("code", blocks("python"), ids=lambda code: str(len(code)))
def test_python_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    assert "evenhand" in names


def test_shell_examples_use_real_commands_and_options():
    commands = typer.main.get_command(app).commands
    lines = shell_lines(PAGES)
    assert lines
    for name, *arguments in lines:
        assert commands[name].make_context(name, arguments).params


def test_the_guides_commands_run_in_order(run, monkeypatch, text_model):
    """The test labels wherever a person would. `serve`, Ray and `reproduce` have their own."""
    monkeypatch.setitem(DEFAULTS, "text", text_model)
    bodies = [
        f"{word} {thing} {n}"
        for word in ("good", "bad")
        for thing in ("film", "day")
        for n in range(70)
    ]

    def labelled(table):
        return table.assign(label=table["body"].str.split().str[0])

    pd.DataFrame({"body": bodies}).to_csv("reviews.csv", index=False)
    for name in ("new.csv", "test.csv"):
        labelled(pd.DataFrame({"body": ["good 1", "bad 2"]})).to_csv(name, index=False)
    pages = [
        ROOT / "README.md",
        *(ROOT / f"docs/{n}.md" for n in ("labelling", "scaling", "serving")),
    ]
    commands = [words for words in shell_lines(pages) if "--ray" not in words]
    for name, *arguments in commands:
        if name == "serve":
            Project("job").label(labelled(Project("job").next(20)))
            continue
        run(name, *arguments)
        if name == "next":
            batch = read_data(arguments[-1]).table.to_pandas()
            write_table(read_data(labelled(batch)).table, Path(arguments[-1]))
    assert len(pd.read_csv("labels.csv")) == 100
    assert pd.read_csv("predictions.csv")["prediction"].tolist() == ["good", "bad"]
    assert Path("model/model.onnx").exists()


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            text = (page.parent / target).read_text(errors="replace")
            headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            assert not anchor or anchor in [h.lower().replace(" ", "-") for h in headings]
