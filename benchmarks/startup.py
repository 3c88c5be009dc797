"""What a warm patch adds to the start of a program, beside what `import numba` would add.

The programs are those of tests/examples, which do next to no work. Each is timed as a whole process, with and without
its patch, in turns. So the figure counts the support code, the stamps, the checks of libraries, the link and the exit.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path[:0] = [str(Path(__file__).parents[1] / "tests/examples")]

from make_patches import EXAMPLES, FOLDER, candidate_for

from speedwell.patch.assemble import patch_file
from speedwell.patch.edits import Edit, apply_edits
from speedwell.patch.support_folder import support_edits

PROGRAMS = ("scalar_loop", "small_arrays", "stencil", "lists_and_objects", "random_draws", "prints")
ROUNDS = 9
TARGET_SECONDS = 0.1
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def written(name, folder):
    """The original and the patched program. Both import NumPy, as a program that gains from a kernel does."""
    original, path = folder / f"{name}_original.py", folder / f"{name}.py"
    text = (FOLDER / path.name).read_text() + "import numpy\n"
    original.write_text(text)
    path.write_text(text)
    patched = patch_file(str(path), text, [candidate_for(str(path), text, EXAMPLES[name])], "__main__")
    edits = [
        Edit(Path(patched.fast_path), None, patched.fast_text.encode()),
        Edit(path, text.encode(), patched.text.encode()),
    ]
    apply_edits([*edits, *support_edits(edits)])
    return original, path


def run(*words, **variables):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *words], env=ENVIRONMENT | variables, capture_output=True, check=True)
    return time.perf_counter() - start, done.stderr.decode()


def main():
    with tempfile.TemporaryDirectory() as scratch:
        pairs = {"import numba": (["-c", "import numpy"], ["-c", "import numpy, numba"])}
        for name in sys.argv[1:] or PROGRAMS:
            original, patched = written(name, Path(scratch).resolve())
            run(patched)
            said = run("-X", "importtime", patched, SPEEDWELL="report")[1]
            assert " hits, 0 fallbacks" in said and ": 0 hits" not in said, f"the fast path of {name} did not run"
            assert " numba\n" not in said, f"{name} imports Numba"
            pairs[f"{name} ({EXAMPLES[name].label})"] = [original], [patched]
        rounds = [
            {name: run(*after)[0] - run(*before)[0] for name, (before, after) in pairs.items()} for _ in range(ROUNDS)
        ]
    added = {name: statistics.median(each[name] for each in rounds) for name in pairs}
    print(f"{'':32}seconds added  of `import numba`")
    for name, seconds in added.items():
        print(f"{name:32}{seconds:13.3f}{seconds / added['import numba']:19.2f}")
    return any(seconds > TARGET_SECONDS for name, seconds in added.items() if name != "import numba")


if __name__ == "__main__":
    sys.exit(main())
