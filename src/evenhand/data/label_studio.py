"""Label Studio's formats: tasks and their labelling config going out, and its export coming in."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import pyarrow as pa

from evenhand.data.cells import cell_text, texts
from evenhand.data.columns import Kind
from evenhand.data.images import image_bytes, preview
from evenhand.data.names import tidy, unused
from evenhand.errors import EvenhandError
from evenhand.files import replacing

ID, CONTROL, IMAGE_SIZE = "item_id", "label", 1024
LIMIT_BYTES = 50_000_000


@dataclass(frozen=True, kw_only=True)
class Annotation:
    """A label, or `None` for a skip. `final` ones are what Label Studio calls ground truth."""

    id: str
    by: str
    label: str | None
    final: bool


def write_tasks(
    path: Path,
    items: pa.Table,
    kind: Kind,
    classes: Sequence[str],
    guesses: Sequence[tuple[str, float]],
    version: str,
) -> None:
    """`items` holds `id` and the content. The config goes beside the tasks, ending in .xml."""
    tag, objects = _objects(items, kind)
    tasks: list[dict[str, Any]] = [
        {"data": {ID: name, **dict(zip(objects, values, strict=True))}}
        for name, *values in zip(texts(items["id"]), *objects.values(), strict=True)
    ]
    ends = {"from_name": CONTROL, "to_name": next(iter(objects)), "type": "choices"}
    for task, (label, score) in zip(tasks, guesses, strict=False):
        result = [ends | {"value": {"choices": [label]}}]
        task["predictions"] = [{"model_version": version, "score": score, "result": result}]
    text = json.dumps(tasks, ensure_ascii=False, indent=1).encode()
    if len(text) > LIMIT_BYTES:
        raise EvenhandError("Label Studio imports up to 50 MB at once. Ask for a smaller batch.")
    with replacing(path) as draft, replacing(path.with_suffix(".xml")) as config:
        draft.write_bytes(text)
        config.write_text(_config(tag, list(objects), classes), encoding="utf-8")


def _objects(items: pa.Table, kind: Kind) -> tuple[str, dict[str, list[Any]]]:
    """The tag that shows the items, and each variable's values. No user's name is a variable."""
    columns = {name: texts(items[name]) for name in items.column_names[1:]}
    if kind == "text":
        return "Text", dict(zip(("text", "text2"), columns.values(), strict=False))
    if kind == "image":
        return "Image", {"image": list(map(_data_uri, *columns.values()))}
    columns = columns or {"id": texts(items["id"])}
    rows = zip(*columns.values(), strict=True)
    return "Table", {"row": [dict(zip(columns, row, strict=True)) for row in rows]}


def _data_uri(path: str) -> str:
    """Label Studio opens no local file unless it is set up to, so the picture goes along."""
    return (
        "data:image/jpeg;base64,"
        + base64.b64encode(preview(image_bytes(path), IMAGE_SIZE)).decode()
    )


def _config(tag: str, variables: list[str], classes: Sequence[str]) -> str:
    view = Element("View")
    for name, title in zip(variables, ("First text", "Second text"), strict=False):
        if len(variables) > 1:
            SubElement(view, "Header", value=title)
        SubElement(view, tag, name=name, value=f"${name}")
    choices = SubElement(view, "Choices", name=CONTROL, toName=variables[0], choice="single")
    for name in classes:
        # Label Studio would read a dollar sign as a variable. It reports a choice by its alias.
        shown = name.replace("$", "\N{FULLWIDTH DOLLAR SIGN}")
        SubElement(choices, "Choice", {"value": shown} | ({"alias": name} if "$" in name else {}))
    indent(view)
    return tostring(view, encoding="unicode") + "\n"


def is_export(records: object) -> bool:
    first = records[0] if isinstance(records, list) and records else None
    return isinstance(first, dict) and isinstance(first.get("data"), dict) and "label" not in first


def read_export(tasks: list[Any]) -> list[Annotation]:
    """Every annotation that has a choice or was skipped, each task's from the earliest on."""
    found = []
    for number, task in enumerate(tasks, start=1):
        try:
            name = cell_text(task["data"].get(ID)).strip()
            given = task.get("annotations") or task.get("completions") or []
            ordered = sorted(given, key=lambda each: each.get("id", 0))
            found += _told_apart([_annotation(name, a) for a in ordered if _says_anything(a)])
        except (LookupError, TypeError, AttributeError) as error:
            raise EvenhandError(
                f"Task {number} is not as Label Studio writes it. Export again, as JSON."
            ) from error
        if not name:
            raise EvenhandError(
                f"Task {number} has no {ID!r} in its data. Import the tasks that "
                "`evenhand next --label-studio` writes, and export them as JSON."
            )
    return found


def _told_apart(annotations: list[Annotation]) -> list[Annotation]:
    """One account may label a task twice, and both are kept."""
    labels: dict[str, Annotation] = {}
    for each in annotations:
        if each.label:
            by = unused(each.by, labels)
            labels[by] = replace(each, by=by)
    skips = {each.by: each for each in annotations if each.by not in labels}
    return [*labels.values(), *skips.values()]


def _says_anything(annotation: dict[str, Any]) -> bool:
    return bool(annotation.get("was_cancelled") or _choices(annotation))


def _choices(annotation: dict[str, Any]) -> list[str]:
    """Those of our control or, in a config that names it otherwise, of any."""
    results = [r for r in annotation.get("result") or [] if r.get("type") == "choices"]
    ours = [result for result in results if result.get("from_name") == CONTROL] or results
    return [
        name for r in ours for choice in r["value"]["choices"] if (name := tidy(cell_text(choice)))
    ]


def _annotation(name: str, annotation: dict[str, Any]) -> Annotation:
    choices = [] if annotation.get("was_cancelled") else _choices(annotation)
    if len(choices) > 1:
        raise EvenhandError(f"An annotation of {name!r} has several choices. Give each item one.")
    user = annotation.get("completed_by")
    user = user.get("email") or user.get("id") if isinstance(user, dict) else user
    return Annotation(
        id=name,
        by=user if isinstance(user, str) else f"Label Studio user {cell_text(user)}".strip(),
        label=choices[0] if choices else None,
        final=bool(choices and annotation.get("ground_truth")),
    )
