"""Lists and tuples compare as Python's do, wherever they were made, and a short list can be a loop's state."""

import itertools

import pytest
from programs import check_program, gives_up

SIDES = ["[n, 2]", "(n, 2)", "[k for k in range(n, 3)]", "PAIR", "ROWS[n]", "RAGGED[n]", "LONG"]


@pytest.mark.parametrize(
    ("left", "right"), [*itertools.pairwise(SIDES), *zip(SIDES, SIDES[3:] + SIDES[:3], strict=True)]
)
def test_any_two_sequences(left, right):
    alike = (left in ("(n, 2)", "LONG")) == (right in ("(n, 2)", "LONG"))
    check_program(f"""
        PAIR, ROWS, RAGGED, LONG = [1, 2], [[0, 2], [1, 2.0], [1, 1]], [[0, 1, 2], [1], []], (1, 2, *range(9))
        def f():
            found = []
            for n in range(3):
                a, b = {left}, {right}
                found.append((a == b, b != a, a == None{", a < b, b <= a" * alike}))
            return found
    """)


def test_a_nan_is_left_to_python():
    assert gives_up("A = [1.0, math.nan]\ndef f():\n    return A == [x for x in A]")


WALK = """
    HOME, GOALS, HOLES, visits = [2, 0], [[0, 2]], [[1, 1], [0, 0]], np.zeros((3, 3))
    def step(cell):
        row, column = cell
        after = [min(max(row + random.randint(-1, 1), 0), 2), min(max(column + random.randint(-1, 1), 0), 2)]
        return HOME if after in HOLES else after
    def f():
        cell, path = HOME, []
        while cell not in GOALS:
            cell = step(cell)
            visits[cell[0], cell[1]] += 1
            {}
        return cell, path
"""


def test_a_small_state_stays_in_variables():
    assert "List" not in repr(
        check_program(WALK.format("if cell == HOME: path = cell").replace("[]", "HOME")).program.body
    )


@pytest.mark.parametrize(
    "line", ["path.append(cell)", "if cell not in path: path.append(cell)", "cell[0] = max(cell[0] - 1, 0)"]
)
def test_a_small_state_is_still_the_users_list(line):
    check_program(WALK.format(line), calls=2)


def test_a_state_that_is_copied_and_changed():
    check_program("""
        def f():
            place = [0, 0]
            path = [place[:]]
            for _ in range(20):
                new = place.copy()
                new[random.randint(0, 1)] += random.choice([-1, 1])
                if new not in path:
                    path.append(new)
                    place = new
            return path, place
    """)
