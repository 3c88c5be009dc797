"""The program's files as `fix` sees them, without guards, and as a plan would leave them."""

import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from speedwell.candidate import Candidate
from speedwell.errors import UserError
from speedwell.observe.overlay import Overlay
from speedwell.observe.program import SUPPORT_FOLDER
from speedwell.patch.assemble import patch_file
from speedwell.patch.dependencies import dependency_edits
from speedwell.patch.edits import Edit, contents
from speedwell.patch.guards import remove_guards
from speedwell.patch.installed import fast_files_of, health_of, removal_of
from speedwell.patch.rewriting.splicing import rewritten
from speedwell.patch.source import Source
from speedwell.patch.support_folder import support_edits


@dataclass(frozen=True)
class Unpatched(Overlay):
    """Runs a patched program as the original, so that `fix` on patched code starts afresh and stacks nothing."""

    def text_for(self, path: str) -> str | None:
        if path in self.texts or b"_fast" not in Path(path).read_bytes():
            return self.texts.get(path)
        return remove_guards(Source.read(path).text, path)


@dataclass(frozen=True)
class Draft:
    edits: tuple[Edit, ...]
    overlay: Overlay


class Files:
    """The user's files that a run loaded, as they were when it ended."""

    def __init__(self, modules: Mapping[str, str], started: float) -> None:
        self.modules = modules
        self.sources = {
            path: Source.read(path) for path in modules if path.endswith(".py") or modules[path] == "__main__"
        }
        self.plain = {path: remove_guards(source.text, path) for path, source in self.sources.items()}
        self._changed = {path for path in self.sources if Path(path).stat().st_ctime > started}

    def draft(self, candidates: Iterable[Candidate], folder: Path) -> Draft:
        """The fast modules go in `folder` for now."""
        by_file = defaultdict(list)
        for candidate in candidates:
            by_file[candidate.region.path].append(candidate)
        edits, texts = [], {}
        added: dict[str, str] = {}
        for path, source in sorted(self.sources.items()):
            if path in by_file:
                if path in self._changed or contents(Path(path)) != source.data:
                    raise UserError(f"{path} changed while speedwell was working, so no file was touched")
                if by_file[path][0].rewrite:
                    texts[path] = rewritten(self.plain[path], by_file[path])
                    edits.append(Edit(Path(path), source.data, replace(source, text=texts[path]).data))
                    edits += removal_of(Path(path))[1:]
                    continue
                patched = patch_file(path, self.plain[path], by_file[path], self.modules[path])
                fast, texts[path] = Path(patched.fast_path), patched.text
                stand_in = folder / str(len(added)) / fast.name
                stand_in.parent.mkdir(parents=True)
                stand_in.write_bytes(patched.fast_text.encode())
                added[str(fast)] = str(stand_in)
                edits.append(Edit(fast, contents(fast), patched.fast_text.encode()))
                edits.append(Edit(Path(path), source.data, replace(source, text=patched.text).data))
                unused = [old.path for old in fast_files_of(Path(path)) if old.path != fast and not old.edited]
                edits += [Edit(old, contents(old), None) for old in unused]
            elif self.plain[path] != source.text and any(health.problem for health in health_of(Path(path))):
                texts[path] = self.plain[path]
                edits += removal_of(Path(path))
        needs = {Path(path): {need for each in found for need in each.needs} for path, found in by_file.items()}
        edits += [*(support := support_edits(edits)), *dependency_edits(edits, needs)]
        changes = tuple(edit for edit in edits if edit.before != edit.after)
        return Draft(changes, Overlay(texts, added, _support_stand_ins(support, folder)))


def _support_stand_ins(edits: Sequence[Edit], folder: Path) -> dict[str, str]:
    """A copy of each support folder that is to gain files, with them."""
    copies: dict[str, str] = {}
    for edit in (edit for edit in edits if edit.after):
        support = next(parent for parent in edit.path.parents if parent.name == SUPPORT_FOLDER)
        if str(support) not in copies:
            copies[str(support)] = str(folder / f"support_{len(copies)}" / SUPPORT_FOLDER)
            if support.exists():
                shutil.copytree(support, copies[str(support)])
        path = copies[str(support)] / edit.path.relative_to(support)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(edit.after or b"")
    return copies
