"""`+=` appends to a text in place, which nothing else that holds the text may notice."""

import pytest
from harness import load
from heaps import HEADER, cases_in, compiled, suite

SOURCE = """
START = "a start that is long enough for the text to grow where it is, from the first trip"

class Keeper:
    def __init__(self):
        self.kept = []
    def __radd__(self, text):
        self.kept.append(text)
        return text

def case_kept_on_the_way():
    text, kept, table = "", [], {}
    for n in range(300):
        text += chr(97 + n % 26)
        if n % 7 == 0:
            kept.append(text)
        if n % 11 == 0:
            table[text] = n
        if n % 13 == 0:
            kept += [text[:], text[-2:], len(text), text.endswith("a"), not text]
    return text, kept, [table.get(each) for each in table]

def case_two_names():
    one = other = ""
    for n in range(200):
        one += str(n)
        if n % 50 == 0:
            other = one
        other += "."
    return one, other

def case_to_itself():
    text = ""
    text += START
    for n in range(4):
        text += "!"
        text += text
        text += text[3] + text
    return text, START

def case_walked_while_it_grows():
    text = START + "?"
    for n in range(2):
        text += "-"
        for letter in text:
            text += letter
    return text

def case_other_operands():
    text, keeper = "" + START, Keeper()
    for more in ("a", keeper, "b", "", "\\u03c0", "c"):
        text += more
    return text, keeper.kept

def lines():
    line = ""
    for n in range(120):
        line += "ab"
        yield line

def case_yielded():
    return list(lines())

def case_as_a_target():
    text = ""
    for text, *rest in [(START, 1), ("b", 2)]:
        text += "x"
        text += "y"
        rest[0], text = text, text
        text += "z"
        rest.append(text := text + "w")
    return text, rest

def case_not_a_text_after_all():
    total = ""
    for total in (1, [2], (3,)):
        before = total
        total += total
    return total, before
"""


@pytest.fixture(scope="module")
def outcome():
    return suite(SOURCE, bets=False)


@pytest.mark.parametrize("name", cases_in(SOURCE))
def test_it_does_what_python_does(outcome, name):
    assert outcome(name) == "same"


SPELLING = """
def spell(text, letters):
    for letter in letters * 5000:
        if len(text) < 3 or text[-1] != letter:
            text += letter
    return text
"""


def test_a_given_text_grows_in_place():
    """Copies of all lengths would take cells of all sizes."""
    spell = compiled(load(SPELLING, HEADER).spell, ("", "abc"), bets=False)
    spell.check("", "abcdefghij")
    assert spell.kernel.report.bytes_used < 1 << 20
