"""Whether the installed libraries still behave as the published methods that kernels use in their place.

Each check puts fixed questions to a library, on both sides of every size at which it changes its method, and compares a
checksum of the answers with that of the releases that the methods were tested against.
"""

import heapq
import random
import warnings
import zlib
from typing import Any

import numpy as np

from ..guards.environment import requirement


def answers_checksum(answers: list[Any]) -> int:
    """To 12 digits, since C libraries differ in the last bit of a logarithm."""
    return zlib.crc32(" ".join(f"{value:.12g}" for answer in answers for value in np.ravel(answer).tolist()).encode())


@requirement
def needs_known_python_draws() -> str:
    source, order = random.Random(1), list(range(9))
    source.shuffle(order)
    answers: list[Any] = [order, source.choices(order, k=5), source.choices(order, range(9), k=5)]
    answers += [source.sample(range(n), k) for n, k in ((21, 5), (22, 5), (85, 21), (86, 21), (277, 22), (278, 22))]
    for _ in range(8):
        answers += [source.getrandbits(7), divmod(source.getrandbits(45), 2**20), source.choice(order)]
        answers += [source.randrange(8), source.randrange(2, 2**35, 3), source.randint(-3, 3), source.uniform(1, 3)]
        answers += [source.gauss(1, 2), source.normalvariate(1, 2), source.lognormvariate(0, 1), source.expovariate(3)]
    checksum = answers_checksum(answers)
    return "" if checksum == 0x2A6BF800 else "this Python's `random` draws other numbers"


def numpy_choices(source: Any, distinct: list[tuple[int, int]]) -> int:
    rows, items = np.arange(12).reshape(6, 2), list(range(9))
    source.shuffle(rows)
    source.shuffle(items)
    answers = [rows, items, source.permutation(9), source.choice(9), source.choice(9, 5)]
    answers += [source.choice(3, size, p=[0.2, 0.5, 0.3]) for size in (None, 9)]
    answers += [source.choice(n, k, replace=False) for n, k in distinct]
    answers += [source.choice(4, 3, False, [0.85, 0.1, 0.0, 0.05]), source.dirichlet([0.1, 0.05], 2)]
    return answers_checksum([*answers, source.random()])


@requirement
def needs_known_legacy_choices() -> str:
    checksum = numpy_choices(np.random.RandomState(1), [(9, 4)])
    return "" if checksum == 0xBFED992B else "this NumPy's `RandomState` makes other choices"


@requirement
def needs_known_generator_choices() -> str:
    source = np.random.Generator(np.random.PCG64(1))
    checksum = numpy_choices(source, [(9, 4), (10000, 201), (10001, 200), (10001, 201)])
    return "" if checksum == 0x6577F046 else "this NumPy's `Generator` makes other choices"


@requirement
def needs_known_multinomials(is_legacy: bool) -> str:
    bits = np.random.PCG64(1)
    source = np.random.RandomState(bits) if is_legacy else np.random.Generator(bits)
    answers = [source.multinomial(n, [0.3, 0.0, 0.6, 0.1], 3) for n in (0, 1, 9)]
    return "" if answers_checksum([*answers, source.random()]) == 0x4EC84C22 else "this NumPy draws other multinomials"


@requirement
def needs_known_heaps() -> str:
    """The order of a heap's list, and which of two equal items comes first, are not documented."""
    heap: list[float] = []
    answers = []
    for step in range(40):
        heapq.heappush(heap, (int, float)[step % 2](step * 7 % 5))
        if step % 3 == 2:
            answers.append(heapq.heappop(heap) if step % 2 else heapq.heapreplace(heap, step % 4))
    checksum = zlib.crc32(repr(answers + heap).encode())
    return "" if checksum == 0xD02D681F else "this Python's `heapq` orders its lists in another way"


@requirement
def needs_plane_crosses() -> str:
    """NumPy 2.0 deprecated `cross` for vectors of length 2."""
    with warnings.catch_warnings(action="ignore"):
        return "" if type(np.cross([1, 0], [0, 1])) is np.ndarray else "this NumPy's `cross` gives another type"
