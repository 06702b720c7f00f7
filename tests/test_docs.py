import re
import shlex
from pathlib import Path

import pytest
import typer

from evenhand.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    pattern = rf"```{language}\n(.*?)```"
    return [code for page in PAGES for code in re.findall(pattern, page.read_text(), re.DOTALL)]


@pytest.mark.parametrize("code", blocks("python"), ids=lambda code: str(len(code)))
def test_python_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    assert "evenhand" in names


def test_shell_examples_use_real_commands_and_options():
    commands = typer.main.get_command(app).commands
    lines = re.findall(r"^evenhand (.*)", "".join(blocks("sh")).replace("\\\n", ""), re.MULTILINE)
    assert lines
    for line in lines:
        name, *arguments = shlex.split(line, comments=True)
        assert commands[name].make_context(name, arguments).params


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            text = (page.parent / target).read_text(errors="replace")
            headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            assert not anchor or anchor in [h.lower().replace(" ", "-") for h in headings]
