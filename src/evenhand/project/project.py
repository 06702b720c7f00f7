"""`Project`: everything that the commands do, from Python.

Each method imports what it needs, so that those which do not compute start at once.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from evenhand.cluster import connected, own_device
from evenhand.data.names import Names, as_names, class_names
from evenhand.errors import EvenhandError, check_count
from evenhand.progress import progress
from evenhand.project import edits
from evenhand.project.log import transaction
from evenhand.project.status import Status, status
from evenhand.training.settings import given_options

if TYPE_CHECKING:
    import pandas as pd

    from evenhand.evaluation.metrics import Evaluation
    from evenhand.project.answers import Imported
    from evenhand.project.intake import Added
    from evenhand.training.model import Model

FilePath = str | os.PathLike[str]


class Project:
    """A labelling job, kept in a folder. `Project(path)` opens one, and `Project.init` makes one.

    `data` is a table file, a folder of images, a data frame, a dict of columns or a list of
    records. An `output` file's suffix picks its format. Nothing is held between calls, so several
    processes may share a project.
    """

    def __init__(self, path: FilePath, *, device: str | None = None) -> None:
        self.path, self.device = Path(path).expanduser().absolute(), device
        self.created: Added | None = None  # What `init` took in, on the project that it returns.
        with transaction(self.path):
            pass

    def __repr__(self) -> str:
        return f"Project({str(self.path)!r})"

    @classmethod
    def init(
        cls,
        path: FilePath,
        data: Any,
        *,
        text: Names = None,
        image: str | None = None,
        embedding: str | None = None,
        id: str | None = None,
        label: str | None = None,
        labels_are_random: bool = False,
        group: Names = None,
        ignore: Names = None,
        feature: Names = None,
        classes: Names = None,
        encoder: str | None = None,
        train: str | None = None,
        steps: int | None = None,
        learning_rate: float | None = None,
        checkpoints: int | None = None,
        objective: str | None = None,
        strategy: str | None = None,
        rectify: bool = False,
        encoding: str | None = None,
        device: str | None = None,
        ray: str | None = None,
    ) -> Self:
        """Make a project from `data` and encode its items, or of a large pool a random part."""
        from evenhand.data.roles import Roles
        from evenhand.project import setup

        roles = Roles.of(
            text=text, image=image, embedding=embedding, id=id, label=label, group=group,
            ignore=ignore, feature=feature,
        )  # fmt: skip
        with connected(ray, device) as cluster:
            created = setup.create(
                Path(path).expanduser(), data, roles, classes=class_names(classes),
                labels_are_random=labels_are_random, encoder=encoder, strategy=strategy,
                objective=objective, encoding=encoding, cluster=cluster,
                device=own_device(device, cluster),
                training=given_options(train, steps, learning_rate, checkpoints, rectify or None),
            )  # fmt: skip
        project = cls(path, device=device)
        project.created = created
        return project

    def set(
        self,
        *,
        encoder: str | None = None,
        train: str | None = None,
        steps: int | None = None,
        learning_rate: float | None = None,
        checkpoints: int | None = None,
        strategy: str | None = None,
        objective: str | None = None,
        group: Names = None,
        rectify: bool | None = None,
    ) -> None:
        """Change settings. `group=[]` drops the groups.

        `objective="auto"`, `steps=0` and `learning_rate=0` restore the defaults.
        """
        from evenhand.project import setup

        groups = None if group is None else [name for name in as_names(group) if name]
        setup.configure(
            self.path, encoder=encoder, strategy=strategy, objective=objective, groups=groups,
            training=given_options(train, steps, learning_rate, checkpoints, rectify),
            device=self.device,
        )  # fmt: skip

    def add(
        self,
        data: Any,
        *,
        never_ask: bool = False,
        edit_of: str | None = None,
        label: str | None = None,
        labels_are_random: bool = False,
        id_prefix: str = "",
        encoding: str | None = None,
        ray: str | None = None,
    ) -> "Added":
        """Bring in more items. Those that the project has already are passed over.

        With `edit_of`, they are labelled edits, and that column holds their originals' ids.
        """
        from evenhand.project import setup

        with connected(ray, self.device) as cluster:
            return setup.add(
                self.path, data, label=label, labels_are_random=labels_are_random,
                never_ask=never_ask, edit_of=edit_of, id_prefix=id_prefix, encoding=encoding,
                cluster=cluster, device=own_device(self.device, cluster),
            )  # fmt: skip

    def encode(self, *, ray: str | None = None) -> None:
        """Encode all that is left of a large pool. The project stays in use meanwhile."""
        from evenhand.project.coverage import encode_all
        from evenhand.project.embeddings import Stock

        with connected(ray, self.device) as cluster:
            encode_all(Stock.read(self.path, own_device(self.device, cluster)), cluster)

    def remove(self, ids: Names) -> int:
        """Take items out of the pool, training and exports. Adding them again brings them back."""
        return edits.remove(self.path, as_names(ids))

    def next(
        self,
        k: int = 20,
        *,
        strategy: str | None = None,
        seed: int = 0,
        output: FilePath | None = None,
        label_studio: bool = False,
    ) -> "pd.DataFrame":
        """The k items to label next: `id`, the content and an empty `label`.

        With `label_studio`, `output` gets its tasks, and a file ending in .xml their config.
        """
        from evenhand.project import outputs

        check_count("k", k)
        check_count("seed", seed, 0)
        path = outputs.checked_output(self.path, output)
        request = (self.path, int(k), strategy, int(seed), self.device)
        if label_studio:
            return outputs.deliver(outputs.next_tasks(*request, path), None)
        return outputs.deliver(outputs.next_batch(*request), path)

    def label(
        self,
        data: Any,
        *,
        overwrite: bool = False,
        by: str | None = None,
        encoding: str | None = None,
    ) -> "Imported":
        """Import a table of `id`, `label` and perhaps `skip`, or a dict from id to label.

        A JSON export from Label Studio is recognised, and its labellers keep their names.
        """
        from evenhand.data.label_studio import is_export, read_export
        from evenhand.data.reading import json_records
        from evenhand.project.annotations import import_annotations
        from evenhand.project.answers import import_labels

        if is_export(records := json_records(data, encoding)):
            return import_annotations(self.path, read_export(records), overwrite=overwrite)
        return import_labels(self.path, data, overwrite=overwrite, by=by, encoding=encoding)

    def undo(self) -> int:
        """Take back the last import, and return how many answers it held."""
        return edits.undo(self.path)

    def classes(
        self,
        *,
        add: Names = None,
        rename: edits.Pair | None = None,
        merge: edits.Pair | None = None,
    ) -> dict[str, int]:
        """Make the changes, if any, and return the number of labels in each class."""
        return edits.edit_classes(self.path, as_names(add), rename, merge)

    def status(self, *, estimate: bool | None = None) -> Status:
        """Counts, classes, settings and the estimated accuracy.

        That is left out if it is not yet known and `estimate` is false or, by default, costly.
        """
        return status(self.path, self.device, estimate=estimate)

    def audit(self) -> list[dict[str, Any]]:
        """The confirmed shortcuts and the likely ones, numbered, with examples from each side."""
        from evenhand.project import verdicts

        return verdicts.audit(self.path, self.device)

    def judge(
        self,
        *,
        confirm: int | Sequence[int] = (),
        dismiss: int | Sequence[int] = (),
        keyword: Names = None,
        tags: Any = None,
        encoding: str | None = None,
    ) -> None:
        """Confirm or dismiss findings of the last audit, or name a shortcut by a word or by tags.

        `tags` is a table of `id` and `tag`, or a dict from id to tag.
        """
        from evenhand.project import verdicts

        yes, no = (list(n) if isinstance(n, Sequence) else [n] for n in (confirm, dismiss))
        verdicts.judge(
            self.path, confirm=yes, dismiss=no, keywords=as_names(keyword), tags=tags,
            encoding=encoding, device=self.device,
        )  # fmt: skip

    def to_tag(self, output: FilePath | None = None) -> "pd.DataFrame":
        """The items whose tags would say most of a shortcut: `id`, content and an empty `tag`."""
        from evenhand.project import outputs

        path = outputs.checked_output(self.path, output)
        if path and path.exists():
            raise EvenhandError(f"{path} exists, and may hold tags. Write to a new file.")
        return outputs.deliver(outputs.tagging_batch(self.path, self.device), path)

    def report(self, output: FilePath | None = None) -> Path:
        """Write the estimated accuracy and the audit as a page, by default in the project."""
        from evenhand.report.project import write_report

        path = Path(output).expanduser() if output else self.path / "report.html"
        if path.suffix.lower() not in (".html", ".htm"):
            raise EvenhandError(
                f"The report is a web page. Give a name ending in .html, not {path}."
            )
        current = self.status(estimate=True)
        learnt = sum(count > 0 for count in current["class_counts"].values()) > 1
        write_report(path, self.path.name, dict(current), self.audit() if learnt else [])
        return path

    def model(self) -> "Model":
        """A model trained on every label so far."""
        with progress("Loading PyTorch"):
            from evenhand.project.learning import fit_model

        return fit_model(self.path, self.device)

    def predict(
        self, data: Any, *, output: FilePath | None = None, encoding: str | None = None
    ) -> "pd.DataFrame":
        """The data's rows in order, with `prediction`, `confidence` and `prob_CLASS` columns."""
        from evenhand.project import outputs

        path = outputs.checked_output(self.path, output)
        if path and isinstance(data, str | os.PathLike) and path.resolve() == Path(data).resolve():
            raise EvenhandError(
                f"{path} is the data itself. Write the predictions to another file."
            )
        model = self.model()
        return outputs.deliver(model.predictions(model.read(data, encoding)), path)

    def evaluate(
        self, data: Any, *, label: str | None = None, encoding: str | None = None
    ) -> "Evaluation":
        """Accuracy on labelled test data: overall, by class and by group."""
        model = self.model()
        from evenhand.project.scoring import score

        return score(self.path, model, data, label, encoding)

    def export(
        self,
        output: FilePath | None = None,
        *,
        model: FilePath | None = None,
        onnx: bool = False,
        log: bool = False,
    ) -> "pd.DataFrame":
        """The labelled items and their columns, or the log. `model` is a folder for the model."""
        from evenhand.project import outputs

        path = outputs.checked_output(self.path, output)
        if onnx and model is None:
            raise EvenhandError("--onnx goes with the model. Add --model DIR.")
        if model is not None:
            self.model().save(model, onnx=onnx)
        table = outputs.history(self.path) if log else outputs.labelled_items(self.path)
        return outputs.deliver(table, path)

    def log(self, output: FilePath | None = None) -> "pd.DataFrame":
        """All that has happened: who gave each label, when, and how its item was drawn."""
        return self.export(output, log=True)
