from collections import defaultdict

from speedwell.patch.support import _pieces


def test_no_name_means_two_things():
    """The runtime's modules are copied into one file, where the later of two definitions would silently win."""
    meanings = defaultdict(set)
    for piece in _pieces():
        for name in piece.defines - {"__all__"} if "overload(" not in piece.text.partition("\n")[0] else ():
            meanings[name].add(piece.text.partition(".")[0] if piece.text.startswith("import ") else piece.text)
    assert {name: texts for name, texts in meanings.items() if len(texts) > 1} == {}


def test_no_name_is_one_of_the_tables_at_the_top_of_a_fast_module():
    assert not any(piece.defines & {"SOURCE", "STAMPS", "INLINED"} for piece in _pieces())
