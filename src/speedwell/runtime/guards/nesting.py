"""Gets through syntax that nests as deeply as Python allows: a sum of 900 terms is a tree 900 levels deep."""

import ast
import contextlib
import sys
from collections.abc import Generator, Iterator
from typing import Any

Descent = Generator[Any, Any, Any]


def without_recursion(descent: Descent) -> Any:
    """The result of a recursive function that is written with `yield f(x)` in place of `f(x)`."""
    calls, result = [descent], None
    while calls:
        try:
            calls.append(calls[-1].send(result))
            result = None
        except StopIteration as finished:
            calls.pop()
            result = finished.value
    return result


@contextlib.contextmanager
def room_to_recurse(frames: int = 25_000) -> Iterator[None]:
    """Python compiles about 3,000 levels, and a walk of the tree takes a few frames for each."""
    frames = min(frames, 2**31 - 1 - sys.getrecursionlimit())
    # Added and taken away, so that threads may do this at the same time.
    sys.setrecursionlimit(sys.getrecursionlimit() + frames)
    try:
        yield
    finally:
        with contextlib.suppress(RecursionError, ValueError):  # the program has set a limit of its own meanwhile
            sys.setrecursionlimit(sys.getrecursionlimit() - frames)


def parse_at_any_depth(text: str) -> ast.Module:
    """`ast.parse` counts its caller's frames against the tree."""
    try:
        return ast.parse(text)
    except RecursionError:
        with room_to_recurse():
            return ast.parse(text)
