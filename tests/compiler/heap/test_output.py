import contextlib
import io
import sys

import pytest
from harness import load
from heaps import compiled

SOURCE = """
import sys

def report(file, count, fails):
    total = 0
    for number in range(count):
        print(number, "é✓", sep="|", end=";")
        total += file.write(f"{number}\\n")
        if number % 2:
            print("odd", number, file=file, flush=True)
            sys.stdout.write("!")
    file.flush()
    return total // (not fails)
"""


class Tee:
    def __init__(self):
        self.calls = []

    def write(self, text):
        self.calls.append(text)


@pytest.fixture(scope="module")
def report():
    return compiled(load(SOURCE, "").report, (io.StringIO(), 1, False), bets=False)


def both_ways(report):
    return report.function, lambda *given: report.kernel(report.function.__globals__, *given)[0]


@pytest.mark.parametrize("is_one_file", [False, True])
def test_prints_and_writes_keep_their_order(report, is_one_file):
    seen = []
    for call in both_ways(report):
        with contextlib.redirect_stdout(io.StringIO()) as out:
            file = out if is_one_file else io.StringIO()
            seen.append((call(file, 3000, False), out.getvalue(), file.getvalue()))
    assert seen[0] == seen[1]


def test_a_stand_in_for_stdout_gets_the_same_calls(report, monkeypatch):
    seen = []
    for call in both_ways(report):
        monkeypatch.setattr(sys, "stdout", Tee())
        call(io.StringIO(), 1, False)
        seen.append(sys.stdout.calls)
    assert seen[0] == seen[1] == ["0", "|", "é✓", ";"]


def test_a_call_that_fails_writes_nothing(report, capsys):
    file = io.StringIO()
    with pytest.raises(Exception, match=":13: "):
        both_ways(report)[1](file, 5, True)
    assert file.getvalue() == capsys.readouterr().out == ""


@pytest.mark.parametrize("make", [io.BytesIO, Tee, lambda: io.TextIOWrapper(io.BytesIO(), "ascii")])
def test_other_files_are_left_to_the_original(report, make):
    with pytest.raises(Exception, match="no open UTF-8 text file"):
        both_ways(report)[1](make(), 1, False)
