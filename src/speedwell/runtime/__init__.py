"""Support code for patched programs, which never import speedwell.

Each top-level definition or import in this package that a candidate's code mentions is copied into the
`<name>_fast.py` beside the user's file, along with whatever it mentions in turn. So top-level names are
unique across the package, and its modules import only each other (`from speedwell.runtime... import y`,
which the copy drops), the standard library, and libraries that the patched program needs anyway.
"""

from pathlib import Path


def modules() -> dict[str, Path]:
    """The file of each module of support code, by its name."""
    paths = sorted(Path(__file__).parent.glob("*/[!_]*.py"))
    return {f"{__name__}.{path.parent.name}.{path.stem}": path for path in paths}
