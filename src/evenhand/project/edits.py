"""Changes that only the log sees: undoing an import, removing items and editing classes."""

from collections.abc import Sequence
from pathlib import Path

from evenhand.data.names import class_names, match
from evenhand.errors import EvenhandError, listed, suggestion
from evenhand.project.log import transaction
from evenhand.project.state import State, import_of, replay

Pair = tuple[str, str]


def undo(folder: Path) -> int:
    with transaction(folder, write=True) as log:
        imports = replay(log).imports
        if not imports:
            raise EvenhandError("There is no import of labels left to undo.")
        log.record("undo", {"event": imports[-1]})
        return sum(len(log.answers(e.number)) for e in log.events() if import_of(e) == imports[-1])


def remove(folder: Path, ids: Sequence[str]) -> int:
    with transaction(folder, write=True) as log:
        state = replay(log)
        rows = sorted({item.row for item in state.find(log, map(str.strip, ids))})
        if len(rows) + len(state.removed) == state.size:
            raise EvenhandError("That would leave no items. Add others first.")
        if rows:
            log.record("remove", {"rows": rows})
        return len(rows)


def edit_classes(
    folder: Path, add: Sequence[str], rename: Pair | None, merge: Pair | None
) -> dict[str, int]:
    with transaction(folder, write=bool(add or rename or merge)) as log:
        if add:
            known = replay(log).classes
            if present := [name for name in class_names(add) if name in known]:
                raise EvenhandError(f"There is already a class {listed(present)}.")
            log.record("declare", {"classes": class_names([*known, *add])[len(known) :]})
        if rename:
            state = replay(log)
            old, (new,) = _existing(state, rename[0]), class_names([rename[1]])
            if new in state.classes:
                raise EvenhandError(f"There is already a class {new!r}. To join them, use --merge.")
            log.record("rename", {"old": old, "new": new})
        if merge:
            state = replay(log)
            old, new = (_existing(state, name) for name in merge)
            if old == new:
                raise EvenhandError(f"Cannot merge {old!r} into itself. Name two classes.")
            log.record("rename", {"old": old, "new": new})
        return replay(log).classes


def _existing(state: State, name: str) -> str:
    classes = state.classes
    found = match(str(name), classes)
    if found is None:
        raise EvenhandError(
            f"There is no class {name!r}.{suggestion(str(name), classes)} "
            f"The classes are {listed(classes, 20) or 'yet to be learnt'}."
        )
    return found
