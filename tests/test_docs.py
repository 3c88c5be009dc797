import subprocess
import sys
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def test_the_page_of_supported_operations_is_current():
    # In a process of its own, because other tests load rules for optional libraries.
    code = "import make_supported; print(make_supported.page(), end='')"
    page = subprocess.run([sys.executable, "-B", "-c", code], cwd=DOCS, capture_output=True, text=True, check=True)
    assert page.stdout == (DOCS / "supported.md").read_text(), "run `python docs/make_supported.py`"
