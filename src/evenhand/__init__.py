"""Active learning for texts, images and tables: which items to label next."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evenhand.errors import EvenhandError

if TYPE_CHECKING:
    from evenhand.experiments.reproduction import reproduce
    from evenhand.experiments.simulation import simulate
    from evenhand.project.project import Project
    from evenhand.selection.arrays import select
    from evenhand.training.model import Model, load_model
    from evenhand.training.recorder import Recorder
    from evenhand.web.server import serve

__all__ = [
    "EvenhandError",
    "Model",
    "Project",
    "Recorder",
    "load_model",
    "reproduce",
    "select",
    "serve",
    "simulate",
]

# Imported on first use, so that commands which do not compute start at once.
_HOMES = {
    "Model": "training.model",
    "Project": "project.project",
    "Recorder": "training.recorder",
    "load_model": "training.model",
    "reproduce": "experiments.reproduction",
    "select": "selection.arrays",
    "serve": "web.server",
    "simulate": "experiments.simulation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'evenhand' has no attribute {name!r}")
    return getattr(import_module(f"evenhand.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
