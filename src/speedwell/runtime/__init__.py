"""Support code for patched programs, which never import speedwell.

A candidate's code mentions top-level names of this package, and has no imports. So those names are unique across it.
The modules that a patch needs are copied into the project's `_speedwell` folder. So they import only each other, by
relative imports, the standard library, and libraries that whoever uses them needs anyway.
"""

from pathlib import Path


def modules() -> dict[str, Path]:
    """The file of each module of support code, by its name."""
    paths = sorted(Path(__file__).parent.glob("*/[!_]*.py"))
    return {f"{__name__}.{path.parent.name}.{path.stem}": path for path in paths}
