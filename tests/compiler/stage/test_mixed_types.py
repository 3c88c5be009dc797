"""A value whose type depends on the data keeps its type and its identity."""

import pytest
from programs import check_program, gives_up

HELD = {
    "a number, then an array": ("0", "np.random.rand(2)"),
    "an empty list, then an array": ("[]", "np.random.rand(2)"),
    "a list, then an array": ("[0.5, 1.0]", "best + np.random.rand(2)"),
    "the user's list, then an array": ("START", "np.random.rand(2) + best"),
    "whole numbers, then floats": ("np.array([1, 2])", "best * random.random()"),
    "the user's row, then a new one": ("ROWS[1]", "[best[1], best[0] + 1]"),
    "a tuple, then a list": ("(1, 2)", "[best[1], best[0] + k]"),
    "a word, then a number": ("'none'", "k"),
    "nothing, then either": ("None", "np.ones(2) if k % 2 else k"),
}
KEEPING = """
    START, ROWS = [0.5, 1.0], [[k, 1] for k in range(70)]
    def f():
        best, history = {}, []
        for k in range(70):
            if random.random() < {}:
                best = {}
            history.append(best)
        return best, history
"""


@pytest.mark.parametrize("name", HELD)
def test_a_value_that_is_sometimes_replaced(name):
    check_program(KEEPING.format(HELD[name][0], 0.05, HELD[name][1]))


def test_in_a_kernel():
    check_program(KEEPING.format("START", 0.1, "np.random.rand(2) + best"), numba=True)


USES = [
    "total += push(k)",
    "total[:] = push(k)",
    "x, y = pair(k)\ntotal[0] += x * y",
    "for at, x in enumerate(pair(k)): total[at] += x",
    "total += sum(x * y for x, y in zip(pair(k), pair(k + 1)))",
    "total += pair(k).copy()",
    "total += np.array([pair(k), pair(k + 1)], float).sum(axis=0)",
    "pair(k)[0] += 1",
    "total += np.ones(2) if isinstance(pair(k), list) else len(pair(k))",
    "card = [1, 10, 'ace'][random.randrange(3)]\ntotal += 11 if card == 'ace' else card",
]


@pytest.mark.parametrize("use", USES)
def test_a_helper_that_returns_several_types(use):
    lines = use.replace("\n", "\n" + " " * 16)
    check_program(f"""
        FAR, NEAR = [1.0, 2.0], np.array([3.0, 5.0])
        def push(k):
            return 0 if random.random() < 0.5 else NEAR * k
        def pair(k):
            if random.random() < 0.5:
                return FAR
            return NEAR
        def f():
            total = np.zeros(2)
            for k in range(70):
                {lines}
            return total
    """)


def test_an_option_that_would_raise_is_left_to_python():
    assert gives_up("""
        def f():
            total = 0.0
            for k in range(70):
                total += (0 if random.random() < 0.1 else np.ones(2))[1]
            return total
    """)


def test_a_first_trip_is_peeled_rather_than_tagged():
    result = check_program("def f():\n    total = 0\n    for k in range(70): total += np.ones(2)\n    return total")
    assert " if " not in "".join(result.program.epilogue)
