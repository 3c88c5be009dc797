"""`fix --rewrite` through the real command, and what its result shows."""

import html
import json

PROGRAM = """\
import sys
import numpy as np


def clipped(values, limit):
    out = np.zeros(len(values))
    for i in range(len(values)):  # <b>slow</b>
        out[i] = values[i] * 2 if values[i] < limit else limit
    return out


values = np.linspace(0, 1, int(sys.argv[1]))
print([clipped(values, limit).sum() for limit in (0.2, 0.4, 0.6, 0.8)])
"""


def test_only_the_users_file_changes_and_the_result_shows_how(project):
    project.write("main.py", PROGRAM)
    wanted = [project.python("main.py", size).stdout for size in ("0", "1", "77")]
    options = "--rewrite", "--apply", "--ignore-startup", "--json", "../r.json", "--html", "../r.html"
    screen = project.python("-m", "speedwell", "fix", *options, "main.py", "700000").stdout
    assert {path.name for path in project.folder.iterdir()} - {"__pycache__"} == {"main.py", "speedwell.patch"}
    assert "speedwell" not in (text := (project / "main.py").read_text()) and text != PROGRAM
    assert [project.python("main.py", size).stdout for size in ("0", "1", "77")] == wanted

    [change] = json.loads((project / "../r.json").read_text())["changes"]
    assert change["function"] == "clipped" and "type(limit) is float" in " ".join(change["checked"])
    assert "limit" in change["heart"] and "assert" not in change["heart"]
    assert all(line.strip() in text and line.strip() in screen for line in change["heart"].splitlines())
    page = (project / "../r.html").read_text()
    assert change["before"] in html.unescape(page) and change["heart"] in html.unescape(page)
    assert "<b>slow</b>" in change["before"] and "<b>slow</b>" not in page
