"""Finding a data set's files, and fetching those that are offered openly."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import file_digest
from http.client import HTTPException
from pathlib import Path
from tarfile import TarError
from urllib.request import urlopen
from zipfile import BadZipFile

from scipy.io.matlab import MatReadError

from evenhand.errors import EvenhandError
from evenhand.files import replacing
from evenhand.progress import progress

TIMEOUT_SECONDS = 30


class MissingDataError(EvenhandError):
    """A data set that is not in the folder, and that we cannot fetch."""


@contextmanager
def reading(name: str, folder: Path) -> Iterator[None]:
    """Turn whatever a loader trips over into a message."""
    try:
        with progress(f"Reading {name}"):
            yield
    except EvenhandError:
        raise
    except (
        ValueError,
        LookupError,
        EOFError,
        FileNotFoundError,
        TarError,
        BadZipFile,
        MatReadError,
    ) as error:
        raise EvenhandError(
            f"The files of {name} in {folder} are damaged or not in its layout ({error}). "
            "Get them again."
        ) from error


def find(folder: Path, name: str, places: Sequence[str]) -> Path | None:
    """The file of this name in `folder` itself, or in one of the usual places below it."""
    return next((p for place in ("", *places) if (p := folder / place / name).exists()), None)


def fetched(folder: Path, url: str, md5: str, places: Sequence[str] = ()) -> Path:
    """The file that `url` names, downloaded into `folder` unless it is there already."""
    name = url.rpartition("/")[2]
    if found := find(folder, name, places):
        return found
    remedy = f"Get {url} another way, and put it in {folder}."
    with progress(f"Downloading {name}"), replacing(folder / name) as draft:
        with draft.open("wb+") as file:
            try:
                with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
                    file.writelines(iter(lambda: response.read(1 << 20), b""))
            except (OSError, HTTPException) as error:
                raise MissingDataError(f"Cannot download {name} ({error}). {remedy}") from error
            file.seek(0)
            digest = file_digest(file, "md5").hexdigest()
        if digest != md5:
            raise EvenhandError(f"The download of {name} does not match its checksum. {remedy}")
    return folder / name
