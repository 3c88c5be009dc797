import html
import json
import os
import re
import shutil
import subprocess

import pytest

HOSTILE = "</script><script>document.title = 'taken'</script><img src=x>"
PROGRAM = f"""
import numpy as np
def energy(values):
    total = 0.0
    for value in values:
        total += value * value  # {HOSTILE}
    return total
values = np.arange(100_000.0)
print(sum(energy(values) for _ in range(ROUNDS)))
"""
# Added after the page's own script, it uses the page and writes down what it saw.
VISIT = """<script>
const paper = () => getComputedStyle(document.body).backgroundColor;
const box = [...document.querySelectorAll("#flame button")].sort((a, b) => a.offsetWidth - b.offsetWidth)[0];
const seen = {title: document.title, images: document.images.length, text: document.body.innerText, light: paper()};
seen.narrow = box.offsetWidth;
box.click();
seen.zoomed = box.offsetWidth;
document.getElementById("theme").click();
seen.dark = paper();
document.body.textContent = JSON.stringify(seen);
</script>"""


def test_the_page_works_in_a_browser_and_source_stays_text(folder):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    folder.profile(PROGRAM.replace("ROUNDS", "50") + "import time; time.sleep(0.05)", "--html", "page.html")
    page = (folder / "page.html").read_text()
    assert not re.search(r"https?:|<link|\bsrc=\"", page)
    (folder / "visit.html").write_text(page.replace("</body>", VISIT + "</body>"))
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-sync"]
    flags += ["disable-component-update", "dump-dom", f"user-data-dir={folder / 'browser'}"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *(f"--{flag}" for flag in flags), (folder / "visit.html").as_uri()]
    document = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(\{.*\})", document)[1]))
    assert (seen["title"], seen["images"]) == ("main.py - speedwell", 0)
    assert HOSTILE in seen["text"]
    assert "A loop that runs in the interpreter" in seen["text"]
    assert seen["zoomed"] > 2 * seen["narrow"]
    assert seen["light"] != seen["dark"]


def test_fix_explains_itself_and_adds_the_diff_and_the_bars(folder):
    pytest.importorskip("numba")
    folder.write(PROGRAM.replace("ROUNDS", "150"))
    screen = folder.speedwell("fix", "--ignore-startup", "--html", "page.html", "main.py").stdout
    page = (folder / "page.html").read_text()
    assert "A loop that runs in the interpreter (main.py:4)" in screen
    assert '<span class="added">+import main_fast' in page
    assert page.count('<i class="after"') >= 2
    assert page.count("</script>") == 1
