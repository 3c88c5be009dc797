import pytest

from speedwell.patch.layout import laid_out


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("x = f('a', 'say \"b\"')", "x = f(\"a\", 'say \"b\"')"),
        ("a, b = (all((x for x in y)), 2)", "a, b = all(x for x in y), 2"),
        ("if a and (not f((1, 2))):  # (note)\n    x = (1,)", "if a and not f((1, 2)):  # (note)\n    x = (1,)"),
        ("x = (a + b) * c", "x = (a + b) * c"),
        ("x = ' = (kept)'", 'x = " = (kept)"'),
        ("x = first_part * second_part + third * fourth", "x = (first_part * second_part\n    + third * fourth)"),
        ("assert first_thing and second_thing and more, 1", "assert (first_thing and second_thing\n    and more), 1"),
    ],
)  # fmt: skip
def test_code_keeps_its_meaning_and_fits(given, wanted):
    assert laid_out(given + "\n", 40) == wanted + "\n"
