"""What the user asked of `fix`, on the command line and in `[tool.speedwell]`."""

import tomllib
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path, PurePath

from speedwell.errors import UserError

BATCHER = "speedwell.compiler.tensors:propose"
SOLVERS = "speedwell.compiler.kernels.solvers:propose"
FEEDING = "speedwell.recipes.feeding:propose"
REUSE = "speedwell.recipes.reuse:propose"
KERNELS = "speedwell.compiler.kernels.propose:propose"
OBJECTS = "speedwell.compiler.heap.propose:propose"
ARRAYS = "speedwell.compiler.arrays.propose:propose"
PROPOSERS = (BATCHER, KERNELS, ARRAYS, OBJECTS, SOLVERS, FEEDING, REUSE)
REWRITERS = {BATCHER: f"{BATCHER}_plain", KERNELS: f"{KERNELS}_plain", ARRAYS: f"{ARRAYS}_plain", FEEDING: FEEDING}
"""Those that `--rewrite` asks, and the function that gives the plain form of each."""


@dataclass(frozen=True)
class Settings:
    budget: float | None = None
    exact: bool = False
    ignore_startup: bool = False
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    capture_megabytes: float = 2048
    proposers: tuple[str, ...] = PROPOSERS
    """Each a `candidate.Proposer` as `module:function`. Imported in the program's process, once it has ended."""
    patience: float = 90
    """The seconds beyond the original's time, compiling included, after which a candidate counts as hung."""
    rewrite: bool = False

    def skips(self, path: str, function: str) -> bool:
        return any(_matches(pattern, path, function) for pattern in self.skip)

    def selects(self, path: str, function: str) -> bool:
        wanted = not self.only or any(_matches(pattern, path, function) for pattern in self.only)
        return wanted and not self.skips(path, function)


def _matches(pattern: str, path: str, function: str) -> bool:
    """A pattern is a file or folder, a function or class, or `FILE:FUNCTION`, with wildcards."""
    place, colon, name = pattern.rpartition(":")
    if colon:
        return _names_path(place, path) and _names_function(name, function)
    return _names_path(pattern, path) or _names_function(pattern, function)


def _names_path(pattern: str, path: str) -> bool:
    if not ("/" in pattern or pattern.endswith(".py") or Path(pattern).is_dir()):
        return False
    return any(part.match(pattern) for part in (PurePath(path), *PurePath(path).parents))


def _names_function(pattern: str, function: str) -> bool:
    return fnmatch(f".{function}.", f"*.{pattern}.*")


def with_project_settings(settings: Settings, folder: Path) -> Settings:
    """Add the nearest `pyproject.toml`. Its `skip` adds to the command line's, and its `only` gives way."""
    path = next(filter(Path.is_file, (parent / "pyproject.toml" for parent in (folder, *folder.parents))), None)
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8")).get("tool", {}).get("speedwell", {}) if path else {}
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read {path}: {error}") from None
    for key, value in table.items():
        if key not in ("only", "skip", "exact"):
            raise UserError(f"{path}: [tool.speedwell] has no setting `{key}`. It takes `only`, `skip` and `exact`.")
        if key == "exact" and not isinstance(value, bool):
            raise UserError(f"{path}: [tool.speedwell] `exact` must be true or false")
        if key != "exact" and not (isinstance(value, list) and all(isinstance(item, str) and item for item in value)):
            raise UserError(f"{path}: [tool.speedwell] `{key}` must be a list of names")
    return replace(
        settings,
        only=settings.only or tuple(table.get("only", ())),
        skip=(*settings.skip, *table.get("skip", ())),
        exact=settings.exact or table.get("exact", False),
    )
