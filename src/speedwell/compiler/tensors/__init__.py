"""From a region that loops over PyTorch tensors to candidates that work on all its trips at once."""

import sys
from collections.abc import Sequence

from speedwell.candidate import Candidate, Entry, Refusal, Region


def propose(region: Region, entries: Sequence[Entry], entry: str) -> list[Candidate] | Refusal:
    """Gives no candidates, and no refusal, for a program or a region that has nothing to do with PyTorch."""
    return _proposed(region, entries, entry, plain=False)


def propose_plain(region: Region, entries: Sequence[Entry], entry: str) -> list[Candidate] | Refusal:
    """The same batching in plain PyTorch, for a rewrite: no support code, and a failed check stops the program."""
    return _proposed(region, entries, entry, plain=True)


def _proposed(region: Region, entries: Sequence[Entry], entry: str, plain: bool) -> list[Candidate] | Refusal:
    if "torch" not in sys.modules:
        return []
    try:
        from speedwell.compiler.tensors.candidates import candidates, plain_candidate  # It imports PyTorch.
    except (ImportError, AttributeError) as error:
        return Refusal(region.path, region.first_line, f"this PyTorch lacks something that batching needs: {error}")
    return (plain_candidate if plain else candidates)(region, entries, entry)
