"""A program of objects and recursion, through the real `fix`."""

import json

PROGRAM = """\
import sys


class Node:
    def __init__(self, key):
        self.key, self.left, self.right = key, None, None

    def insert(self, key):
        if key < self.key:
            self.left = self.left.insert(key) if self.left else Node(key)
        else:
            self.right = self.right.insert(key) if self.right else Node(key)
        return self

    def height(self):
        return 1 + max(child.height() if child else 0 for child in (self.left, self.right))


def tallest(trees, size, step):
    heights = []
    for tree in range(trees):
        root = Node(tree)
        for number in range(size):
            root.insert(number * step % 1009)
        heights.append(root.height())
    return max(heights), root.right.key


print(tallest(*map(eval, sys.argv[1:])))
"""


def test_a_tree_of_objects_is_patched_and_stays_right(project):
    project.write("main.py", PROGRAM)
    usual, floats, too_deep = ["500", "700", "389"], ["3", "50", "0.75"], ["1", "1008", "1"]
    expected = [project.python("main.py", *words).stdout for words in (usual, floats)]
    project.python("-m", "speedwell", "fix", "--apply", "--json", "result.json", "--only", "tallest", "main.py", *usual)
    (change,) = json.loads((project / "result.json").read_text())["changes"]
    assert (change["function"], change["grade"]) == ("tallest", "identical")

    patched = project.python("-X", "importtime", "main.py", *usual, SPEEDWELL="report")
    assert patched.stdout == expected[0] and " 0 fallbacks" in patched.stderr and " 0 hits" not in patched.stderr
    assert not {"numba", "numpy", "speedwell"} & set(patched.stderr.split())
    assert project.python("main.py", *floats).stdout == expected[1]
    assert "RecursionError" in project.python("main.py", *too_deep, status=1).stderr
    assert "none stale" in project.speedwell("check").stdout

    (project / "main.py").write_text((project / "main.py").read_text().replace("return 1 + max", "return 2 + max"))
    edited = project.python("main.py", *floats)
    assert edited.stdout == project.python("main.py", *floats, SPEEDWELL="off").stdout != expected[1]
    assert "was edited" in edited.stderr and "is stale" in project.speedwell("check", status=1).stdout
