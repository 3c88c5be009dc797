"""Makes the program import other text than its files hold, without touching them."""

import ast
import io
import linecache
import os
import runpy
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import CodeType
from typing import Any

from speedwell.observe.program import SUPPORT_FOLDER, user_path
from speedwell.runtime.guards.nesting import room_to_recurse


@dataclass(frozen=True)
class Overlay:
    texts: Mapping[str, str] = field(default_factory=dict)
    """The text that stands in for a file, by its real path."""
    added: Mapping[str, str] = field(default_factory=dict)
    """Modules that are to appear at a path, and where each really is."""
    support: Mapping[str, str] = field(default_factory=dict)
    """The same for folders of support code."""

    def text_for(self, path: str) -> str | None:
        return self.texts.get(path)

    def tree_for(self, path: str, text: str) -> ast.Module:
        return ast.parse(text, path)

    def code_for(self, filename: str) -> CodeType | None:
        path = user_path(filename)
        if path is None or (text := self.text_for(path)) is None:
            return None
        # Tracebacks, `inspect` and the stamps all read through this cache. With no time, an entry never expires.
        linecache.cache[filename] = len(text), None, io.StringIO(text, newline=None).readlines(), filename
        with room_to_recurse():
            return compile(self.tree_for(path, text), filename, "exec", dont_inherit=True)

    def find_spec(self, name: str, search: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name.rpartition(".")[2] == SUPPORT_FOLDER and self.support:
            real = [os.path.join(os.path.realpath(folder), SUPPORT_FOLDER) for folder in search or sys.path]
            spec = ModuleSpec(name, None, is_package=True)
            # At the top level it spans folders, also those that join the path later.
            spanned = real if search else [*self.support, *real]
            spec.submodule_search_locations = [self.support.get(folder, folder) for folder in spanned]
            return spec
        filename = name.rpartition(".")[2] + ".py"
        if any(os.path.basename(path) == filename for path in self.added):
            for folder in sys.path if search is None else search:
                if location := self.added.get(os.path.join(os.path.realpath(folder), filename)):
                    return spec_from_file_location(name, location)
        return None

    def install(self) -> None:
        load = SourceFileLoader.get_code
        run_path = runpy.run_path

        def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            return self.code_for(loader.path) or load(loader, name)

        def run_overlaid(path_name: Any, init_globals: Any = None, run_name: str | None = None) -> Any:
            """A spawned worker loads the main script this way."""
            if code := self.code_for(filename := os.fsdecode(path_name)):
                run_code = vars(runpy)["_run_module_code"]
                return run_code(code, init_globals, run_name or "<run_path>", pkg_name="", script_name=filename)
            return run_path(path_name, init_globals, run_name)

        SourceFileLoader.get_code = get_code  # type: ignore[assignment, method-assign]
        runpy.run_path = run_overlaid
        sys.meta_path.insert(0, self)
