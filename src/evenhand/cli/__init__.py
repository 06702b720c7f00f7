"""The command line. Each command calls the Python interface and prints what came of it."""

import atexit
import gc
import io
import sys
import warnings

import typer

from evenhand.cli import experiments, project, review
from evenhand.cli.display import say
from evenhand.errors import EvenhandError

app = typer.Typer(
    help="Find out which texts, images or rows to label next. Try `evenhand demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.add_typer(project.commands)
app.add_typer(review.commands)
app.add_typer(experiments.commands)


def main() -> None:
    # Importing PyTorch makes very many lasting objects. Searching them for garbage, on the way
    # up and again at exit, would cost more than a round does.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # Pillow warns at half of the limit, which a phone's photograph can reach.
    warnings.filterwarnings("ignore", "Image size .* exceeds limit")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Results are data, whatever the locale.
    try:
        app(prog_name="evenhand")
    except EvenhandError as error:
        say(f"Error: {error}", err=True)
        sys.exit(1)
    except OSError as error:
        place = f": {error.filename}" if error.filename else ""
        say(f"Error: {error.strerror or error}{place}. Check the path and the disk.", err=True)
        sys.exit(1)
