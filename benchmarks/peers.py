"""What a decorator alone gains: `numba.njit`, or for a PyTorch program `torch.compile`, on its unmodified hot functions.

python benchmarks/peers.py CASES... [--json FILE]

A hot function has a twentieth of the run in its own lines. Under `njit`, the functions that it calls are decorated too.
"""

import argparse
import ast
import json
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

import judge

LIMIT_S = 45
"""For a peer's first run, which compiles. The originals take under 20."""

SAMPLE = """
import collections, json, os, runpy, signal, sys
own = collections.Counter()
def sample(_, frame):
    while frame and os.path.dirname(os.path.abspath(frame.f_code.co_filename)) != os.getcwd():
        frame = frame.f_back
    if frame and frame.f_code.co_filename.endswith(".py"):
        own[frame.f_code.co_qualname.partition(".<locals>")[0]] += 1
signal.signal(signal.SIGALRM, sample)
signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
sys.argv = ["program.py", *sys.argv[1:]]
runpy.run_path("program.py", run_name="__main__")
signal.setitimer(signal.ITIMER_REAL, 0)
print(json.dumps(own))
"""


def functions_in(tree):
    for node in tree.body:
        if isinstance(node, ast.FunctionDef):
            yield node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from ((f"{node.name}.{name}", method) for name, method in functions_in(node))


def decorate(path, hot, decorator):
    """Tells whether the file had a function to decorate."""
    tree = ast.parse(path.read_text())
    functions = dict(functions_in(tree))
    chosen = [name for name in functions if name in hot]
    for name in chosen if decorator == "numba.njit" else ():
        called = {node.id for node in ast.walk(functions[name]) if isinstance(node, ast.Name)}
        chosen += sorted(called & functions.keys() - set(chosen))
    bare = [functions[name] for name in chosen if not functions[name].decorator_list]
    for function in bare:
        library, _, attribute = decorator.partition(".")
        function.decorator_list.append(ast.parse(f"__import__({library!r}).{attribute}", mode="eval").body)
    path.write_text(ast.unparse(tree))
    return bool(bare)


def peer_of(case, scratch):
    """The peer's name, and its warm gain or why there is none."""
    spec = tomllib.loads((case / "case.toml").read_text())
    before, after = judge.lay(case, scratch / "before"), judge.lay(case, scratch / "after")
    decorator = "torch.compile" if "import torch" in (case / "program.py").read_text() else "numba.njit"
    want = judge.run(before, "-c", SAMPLE, *spec["time"])
    want.stdout, _, samples = want.stdout.rstrip().rpartition("\n")
    own = Counter(json.loads(samples))
    hot = {name for name, count in own.items() if count >= own.total() / 20}
    if not sum(decorate(path, hot, decorator) for path in after.glob("*.py")):
        return decorator, "no function"
    got = judge.run(after, "program.py", *spec["time"], limit=LIMIT_S)
    if got.status:
        return decorator, f"over {LIMIT_S} s" if got.error == "TimeoutError" else "fails"
    if judge.difference(want, got, spec.get("rtol", 1e-9), spec.get("atol", 0.0)):
        return decorator, "differs"
    return decorator, f"{judge.warm_seconds(before, spec['time']) / judge.warm_seconds(after, spec['time']):.1f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--json", type=Path)
    options, rows = parser.parse_args(), {}
    for case in (found.parent.resolve() for path in options.paths for found in sorted(path.rglob("case.toml"))):
        with tempfile.TemporaryDirectory() as scratch:
            name = f"{case.parent.name}/{case.name}"
            rows[name] = peer_of(case, Path(scratch).resolve())
        print(f"{name:42}{rows[name][0]:15}{rows[name][1]}", flush=True)
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
