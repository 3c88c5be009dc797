"""Lays a profile over the source: which samples fall in which statements."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from speedwell.candidate import Candidate, Region
from speedwell.observe.regions import Block, first_line, last_line
from speedwell.observe.sampler import Profile, Stack, StackFrame

Cover = dict[int, int]
"""The numbers of the stacks that pass through some code, and at which of their frames they first do."""

LEAST_SHARE = 0.004
"""Of the time, for a region to count. It is so low because what is left after a hundredfold gain is all there is."""
WIDENING_GAIN = 1.25
"""What the whole program must gain for a patch to move out to a caller, or to need Numba."""
_LEAST_GAIN, _GAIN_PER_LINE = 1.03, 0.003
_COST_OF_HANDING_OVER, _COST_OF_LIVE_OUTPUT = 1.1, 2.0
_BACKWARD = ("torch._tensor.Tensor.backward", "torch.autograd.backward", "torch.autograd.grad")
_BUILDS_NO_GRAPH = ("torch.optim", "torch.utils.data", *_BACKWARD)


def least_gain(candidate: Candidate, is_alone: bool) -> float:
    """What it must give the whole program. Beside other regions, one pays for each line that a reviewer must read."""
    lines = 0 if is_alone else candidate.code.count("\n")
    return min(max(_LEAST_GAIN, 1 + _GAIN_PER_LINE * lines), WIDENING_GAIN)


def worth_of_batches(whole: Candidate) -> float:
    """How many times as long batches of its trips may take, if at all.

    A long call holds back what it prints, and starts again if it meets a branch that is left to the original.
    """
    return (
        _COST_OF_LIVE_OUTPUT if whole.is_awaited else _COST_OF_HANDING_OVER * (whole.fails_late and bool(whole.exits))
    )


def is_called_by(callee: Cover, caller: Cover) -> bool:
    """Whether some stack passes through the caller first, and through the callee in a deeper frame."""
    return any(depth > caller.get(number, depth) for number, depth in callee.items())


class Heat:
    def __init__(self, profile: Profile) -> None:
        # Waiting for one's own threads is their time, counted already. Waiting for a DataLoader is not.
        self.stacks = [
            stack
            for stack in profile.stacks
            if stack.activity == "running" or (stack.activity == "waiting" and stack.library.startswith("torch."))
        ]
        self.seconds = _with_backward_charged(self.stacks)
        self.total = sum(self.seconds)
        self._frames: dict[tuple[str, str], list[tuple[int, int, StackFrame]]] = defaultdict(list)
        for number, stack in enumerate(self.stacks):
            for depth, frame in reversed(list(enumerate(stack.frames))):
                self._frames[frame.path, frame.function].append((number, depth, frame))

    @cached_property
    def paths(self) -> set[str]:
        """The files that could hold a region worth examining."""
        seconds: dict[str, float] = defaultdict(float)
        for (path, _), frames in self._frames.items():
            seconds[path] = max(seconds[path], self.of({number for number, _, _ in frames}))
        return {path for path in seconds if seconds[path] >= LEAST_SHARE * self.total}

    def of(self, stacks: Iterable[int]) -> float:
        return sum(self.seconds[number] for number in stacks)

    def through(self, path: str, line: int) -> set[int]:
        """The stacks that are at this line, in any frame."""
        frames = (each for (file, _), found in self._frames.items() if file == path for each in found)
        return {number for number, _, frame in frames if frame.line == line}

    def statements(self, block: Block, body: Sequence[ast.stmt]) -> Cover:
        first, last = first_line(body[0]), last_line(body[-1])
        frames = self._frames.get((block.scope.path, block.scope.name), ())
        return {number: depth for number, depth, frame in frames if first <= frame.line <= last}

    def region(self, block: Block, region: Region) -> Cover:
        if region.kind != "expression":
            return self.statements(block, region.body)
        node = region.body[0]
        start, end = (node.lineno, node.col_offset), (last_line(node), node.end_col_offset or 0)
        return {
            number: depth
            for number, depth, frame in self._frames[region.path, region.scope]
            if start <= (frame.line, frame.column) and (frame.end_line, frame.end_column) <= end
        }


def _with_backward_charged(stacks: Sequence[Stack]) -> list[float]:
    """Share each `backward()` out among the forward work beside it, since a loop's many nodes are what it walks."""
    seconds = [stack.seconds for stack in stacks]
    forward = [number for number, stack in enumerate(stacks) if not stack.library.startswith(_BUILDS_NO_GRAPH)]
    for number, backward in enumerate(stacks):
        if backward.library not in _BACKWARD:
            continue
        for depth in reversed(range(len(backward.frames))):
            builders = [other for other in forward if _same_call(stacks[other], backward, depth)]
            # A helper that does nothing but call `backward()` did not build the graph; look further out.
            if (total := sum(stacks[other].seconds for other in builders)) > backward.seconds / 10:
                for other in builders:
                    seconds[other] += backward.seconds * stacks[other].seconds / total
                seconds[number] = 0.0
                break
    return seconds


def _same_call(first: Stack, second: Stack, depth: int) -> bool:
    if len(first.frames) <= depth or first.frames[:depth] != second.frames[:depth]:
        return False
    one, other = first.frames[depth], second.frames[depth]
    return (one.path, one.function) == (other.path, other.function)
