"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def option(name: str, metavar: str, text: str) -> Any:
    return Option(*name.split(), metavar=metavar, help=text)


def flag(name: str, text: str) -> Any:
    return Option(name, help=text)


ProjectPath = Annotated[Path, Argument(metavar="PROJECT", help="The project's folder.")]
Data = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A CSV, TSV, JSON Lines, JSON, Parquet or xlsx table, or an image folder.",
    ),
]
Output = Annotated[
    Path | None,
    option("-o --output", "FILE", "Its suffix picks the format. Default: CSV on standard output."),
]
Text = Annotated[list[str] | None, option("--text", "COL", "Texts. Twice for sentence pairs.")]
Image = Annotated[str | None, option("--image", "COL", "Image paths or bytes.")]
Embedding = Annotated[str | None, option("--embedding", "COL", "Your own embeddings, as lists.")]
Id = Annotated[str | None, option("--id", "COL", "The items' ids. Default: assigned.")]
Label = Annotated[str | None, option("--label", "COL", "Labels; an empty cell is unlabelled.")]
LabelsAreRandom = Annotated[
    bool, flag("--labels-are-random", "The labels given are a random sample of the items.")
]
Group = Annotated[
    list[str] | None,
    option("--group", "COL", "A column that must not decide the class, such as site. Repeatable."),
]
Ignore = Annotated[list[str] | None, option("--ignore", "COL", "Not a feature. Repeatable.")]
Feature = Annotated[
    list[str] | None, option("--feature", "COL", "Use a column that would be left out. Repeatable.")
]
Classes = Annotated[str | None, option("--classes", "A,B", "Allow only these classes.")]
Encoder = Annotated[
    str | None,
    option("--encoder", "NAME", "A Hugging Face name or folder. NAME:SIZE sets an image size."),
]
Train = Annotated[
    str | None, option("--train", "PART", "head (the default), or fine-tune last-block or all.")
]
Steps = Annotated[int | None, option("--steps", "N", "Training steps. Default: by the labels.")]
LearningRate = Annotated[
    float | None, option("--learning-rate", "RATE", "Default: by what is trained.")
]
Checkpoints = Annotated[
    int | None, option("--checkpoints", "N", "Checkpoints that DIAL compares. Default: 10.")
]
Objective = Annotated[
    str | None,
    option("--objective", "NAME", "plain, class-balanced, group-balanced or pool-calibrated."),
]
Strategy = Annotated[
    str | None,
    option(
        "--strategy",
        "NAME",
        "auto, random, margin, entropy, least-confidence, ratio, badge, coreset, dial, dial-kl, "
        "dial-js, dial-entropy, dial-bald, snapshot, bald, power-bald, batch-bald, mean-std, "
        "learning-loss, tidal, core-gcn, noise-stability, counteral, typiclust, probcover, "
        "maxherding or dropquery.",
    ),
]
Rectify = Annotated[bool, flag("--rectify", "Wrap the strategy in the VaGeRy rectifier.")]
EditOf = Annotated[
    str | None, option("--edit-of", "COL", "For each counterfactual edit, its original's id.")
]
BatchSize = Annotated[int, option("-k", "N", "Items in a batch.")]
Encoding = Annotated[
    str | None, option("--encoding", "NAME", "The file's text encoding. Default: detected.")
]
Device = Annotated[
    str | None, option("--device", "NAME", "cpu, cuda, cuda:1 and so on. Default: CUDA if present.")
]
Ray = Annotated[str | None, option("--ray", "ADDRESS", "Spread the work over this Ray cluster.")]
Json = Annotated[bool, flag("--json", "Print JSON.")]
