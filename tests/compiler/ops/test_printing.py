"""A compiled loop prints the same text, and nothing at all if it gives up."""

import numpy as np
import pytest
from harness import GAVE_UP, interpreted, load, propose, refusal, runnable, staged

VALUES = np.array([0.5, -2.25, 1e9])
LINES = [
    "'step', i, x, total, i > 0, None, x * 1j, np.float32(x)",
    "f'{i:3d} {x:.2e} {total!r} {a[:i]} {(i, x)}'",
    "'%d of %s: %5.1f' % (x, len(a), total), '%g' % x",
    "'{} {v:>8.3f}'.format(i, v=x) + str(i), end='|', sep='', flush=True",
    "'up' if x > 0 else 'down', a, a > 0, [i, x]",
    "",
]


def printing(line):
    return load(f"""
        def f(a):
            total = 0
            for i, x in enumerate(a):
                print({line})
                total += 1 / float(x)
                a[i] = total
            print("done")
    """).f


@pytest.mark.parametrize("line", LINES)
def test_same_text(line, capsys):
    function = printing(line)
    function(VALUES.copy())
    wanted, result = capsys.readouterr().out, staged(function, VALUES.copy())
    assert interpreted(result.program, result.parameters, function, [VALUES.copy()]) is None
    assert capsys.readouterr().out == wanted


def test_a_kernel_prints_all_or_nothing(capsys):
    function = printing(LINES[1])
    candidate = propose(function, VALUES.copy())[0]
    assert "prints" in candidate.caveats[0]
    run = runnable(candidate.code, function)
    assert run(np.array([1.0, 0.0])) is GAVE_UP
    assert capsys.readouterr().out == ""
    run(VALUES.copy())
    text = capsys.readouterr().out
    function(VALUES.copy())
    assert text == capsys.readouterr().out


def test_a_format_that_may_raise_is_refused():
    assert "ValueError" in refusal(printing("f'{total:d}'"), VALUES.copy()).reason


def test_lists_of_any_length_are_printed_as_they_then_are(capsys):
    function = load("""
        def f(a, given):
            made = []
            for i, x in enumerate(a):
                print(made, given, f"{made[-2:]}")
                made.append(x if i % 2 else i)
                given[i] += 0.5
    """).f
    function(VALUES, [0, 1.5, 2] * 9)
    wanted, result = capsys.readouterr().out, staged(function, VALUES, [0, 1.5, 2] * 9)
    assert interpreted(result.program, result.parameters, function, [VALUES, [0, 1.5, 2] * 9]) is None
    assert capsys.readouterr().out == wanted
