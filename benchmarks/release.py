"""Installs the committed code outside the checkout, from its wheel and from its git URL, and runs `fix` with each.

python benchmarks/release.py PYTHON [PYTHON ...]

With each Python, the wheel goes into an environment without PyTorch, and then PyTorch and the git URL are added.
It also times `--help`.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

URL = f"git+{Path(__file__).resolve().parents[1].as_uri()}"
PROGRAMS = {
    "NumPy": "import numpy as np\nx, total = np.arange(9e6), 0.0\nfor i in range(len(x)):\n    total += x[i] * x[i] % 7\nprint(total)\n",
    "PyTorch": "import torch\nx = torch.arange(3e5).double()\nprint(sum(abs(v * 2 - 9) for v in x).item())\n",
}


def run(*command, folder):
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def try_out(scripts, library, folder):
    Path(folder, "main.py").write_text(PROGRAMS[library])
    summary = run(scripts / "speedwell", "fix", "main.py", folder=folder)
    Path(folder, "speedwell.patch").unlink()
    start = time.perf_counter()
    run(scripts / "speedwell", "--help", folder=folder)
    gain = next(line for line in summary.splitlines() if line.startswith("Whole program"))
    return f"{library}: {gain}; --help took {time.perf_counter() - start:.2f} s"


def main():
    for python in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            scripts, work = Path(folder, "env/bin"), Path(folder, "work")
            work.mkdir()
            run(python, "-m", "venv", "env", folder=folder)
            version, pip = run(python, "-V", folder=folder).strip(), scripts / "pip"
            run(pip, "wheel", "--no-deps", URL, folder=folder)
            run(pip, "install", "--no-compile", *Path(folder).glob("*.whl"), folder=folder)
            print(version, "wheel,", try_out(scripts, "NumPy", work), flush=True)
            run(pip, "uninstall", "--yes", "speedwell", folder=folder)
            run(pip, "install", "--no-compile", "torch==2.13.0", URL, folder=folder)
            print(version, "git URL,", try_out(scripts, "PyTorch", work), flush=True)


if __name__ == "__main__":
    main()
