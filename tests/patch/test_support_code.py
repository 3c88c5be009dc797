import re
import sys
from collections import defaultdict

import pytest

from speedwell.patch.support import _pieces, support_for


def test_no_name_means_two_things():
    """The runtime's modules are copied into one file, where the later of two definitions would silently win."""
    meanings = defaultdict(set)
    for piece in _pieces():
        for name in piece.defines - {"__all__"} if "overload(" not in piece.text.partition("\n")[0] else ():
            meanings[name].add(piece.text.partition(".")[0] if piece.text.startswith("import ") else piece.text)
    assert {name: texts for name, texts in meanings.items() if len(texts) > 1} == {}


def test_no_name_is_one_of_the_tables_at_the_top_of_a_fast_module():
    assert not any(piece.defines & {"SOURCE", "STAMPS", "INLINED"} for piece in _pieces())


@pytest.mark.parametrize(
    ("code", "libraries"),
    [
        ("HeapKernel, fast_path, in_batches, trips_over, unknown_path", set()),
        ("NumpyKernel, fast_path", {"numpy"}),
        ("class Cell:\n    packed: int\n    sizes = [lane_numbers for lane_numbers in ()]", set()),
        ("def f():\n    return lambda: [packed for _ in ()]", {"torch"}),
    ],
)
def test_a_patch_imports_only_the_libraries_that_it_needs(code, libraries):
    imported = set(re.findall(r"^(?:import|from) (\w+)", support_for(code), re.MULTILINE))
    assert imported - sys.stdlib_module_names == libraries
