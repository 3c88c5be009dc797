"""The folder that `tune` writes and `load` reads.

    speedwell.json            the manifest
    speedwell-files-XXXX/     the model, and the winner's library if it has one

Each run fills a new subfolder and then replaces the manifest in one step, so a reader finds the old result or the
new one, never a mixture.
"""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from speedwell.errors import UserError
from speedwell.tune.runtimes import Entrant, Tensor

FORMAT = 1
MANIFEST = "speedwell.json"
FILES_PREFIX = "speedwell-files-"


@dataclass(frozen=True)
class Manifest:
    files: str
    winner: Entrant
    runtime_version: str | None
    library_digest: str | None
    cpu: str
    inputs: list[Tensor]
    outputs: list[Tensor]


def library_digest(files: Path, entrant: Entrant) -> str | None:
    if entrant.library is None:
        return None
    with (files / entrant.library).open("rb") as library:
        return hashlib.file_digest(library, "sha256").hexdigest()


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A new subfolder, which is removed again unless the block ends normally."""
    files = folder.resolve() / f"{FILES_PREFIX}{secrets.token_hex(4)}"
    existed = folder.exists()
    try:
        foreign = existed and any(not entry.name.startswith(FILES_PREFIX) for entry in folder.iterdir())
        if foreign and not (folder / MANIFEST).exists():
            raise UserError(f"{folder} holds files that speedwell did not write. Give --out a new or empty folder.")
        files.mkdir(parents=True)
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from None
    try:
        yield files
    except BaseException:
        shutil.rmtree(files, ignore_errors=True)
        if not existed:
            with suppress(OSError):
                folder.rmdir()
        raise


def publish(files: Path, manifest: Manifest) -> None:
    draft = files / MANIFEST
    draft.write_text(json.dumps({"format": FORMAT, **asdict(manifest)}, indent=2) + "\n")
    for path in files.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
    draft.replace(files.parent / MANIFEST)


def remove_earlier_runs(files: Path) -> None:
    for other in files.parent.glob(f"{FILES_PREFIX}*"):
        if other != files:
            shutil.rmtree(other, ignore_errors=True)


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise UserError(f"{folder} has no {MANIFEST}. Pass the folder that `speedwell tune` wrote.")
    try:
        fields = json.loads(path.read_text())
        if (found := fields.pop("format")) != FORMAT:
            raise UserError(
                f"{folder} is in format {found}, and this speedwell reads format {FORMAT}. Run `speedwell tune` again."
            )
        fields["winner"] = Entrant(**fields["winner"])
        for side in ("inputs", "outputs"):
            fields[side] = [Tensor(**tensor) for tensor in fields[side]]
        return Manifest(**fields)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is damaged ({error}). Run `speedwell tune` again.") from None
