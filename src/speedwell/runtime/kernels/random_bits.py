"""Random bits from NumPy's own bit generators, drawn on a copy that is committed only on success.

A kernel sees a generator as an int64 array, its *state*: the address of the copy's `bitgen_t` (NumPy's documented C
interface to a bit generator), that struct's fields, the spare normal that older generators keep, and working space.
A `random.Random` is a Mersenne Twister too, so its copy is an `MT19937`.
"""

import ctypes
import random
import sys
import weakref
from typing import Any

import numpy as np

from ..guards.environment import requirement
from ..guards.failures import Fallback
from .c_calls import also_in_kernels, c_call, capsule_address, in_kernels
from .compiling import intrinsic
from .numba_on_demand import numba
from .random_layouts import bits_layout, bytes_of, python_twister_layout, spare_layout

BITGEN, BITGEN_STATE, NEXT_LONG, NEXT_WORD, NEXT_FRACTION, HAS_SPARE, SPARE, HAD_SPARE, WORKING_SPACE = range(9)
STATE_WORDS = 64
TWISTER_WORDS = 625
"""The key, and then the position in it."""
WORD_MASK = 0xFFFFFFFF

BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
BIT_COPIES: dict[int, Any] = {}
"""By the address of its `bitgen_t`. A copy is used again once its state is gone, and is never freed."""
IDLE_COPIES: dict[type, list[int]] = {}
MIRRORS: dict[int, "Mirror"] = {}
"""By the `id` of the generator, for the last few."""


def bit_source_of(generator: Any) -> Any:
    """What holds the bits of a `random.Random`, a `RandomState` or a `Generator`. Two generators may share it."""
    return getattr(generator, "_bit_generator", None) or getattr(generator, "bit_generator", generator)


def bitgen_fields(bitgen: int) -> Any:
    return (ctypes.c_int64 * 4).from_address(bitgen)


def twister_words(twister: Any) -> Any:
    """Where an `MT19937` keeps its state. Its `state` property takes longer than many a kernel."""
    start = bitgen_fields(capsule_address(twister.capsule))[0]
    return np.frombuffer(memoryview((ctypes.c_uint32 * TWISTER_WORDS).from_address(start)), np.uint32)


@requirement
def needs_bit_generators() -> str:
    """A copy gives the bits of the generator that it was made from, and moves it on alike."""
    problem, twister = "NumPy's bit generators have another C interface", np.random.MT19937(1)
    twister.random_raw(700)
    inner, start = twister.state["state"], twister.ctypes.state_address
    is_inside = id(twister) <= start <= id(twister) + type(twister).__basicsize__ - 4 * TWISTER_WORDS
    next_double = ctypes.cast(twister.ctypes.next_double, ctypes.c_void_p).value
    if not is_inside or bitgen_fields(capsule_address(twister.capsule))[::3] != [start, next_double]:
        return problem
    if twister_words(twister).tolist() != [*inner["key"], inner["pos"]]:
        return problem
    for make in (random.Random, np.random.RandomState, np.random.default_rng):
        ours, theirs = make(1), make(1)
        state = random_state_of(ours)
        drawn = random_fraction(state)
        commit_random_state(ours, state)
        if (drawn, ours.random()) != (theirs.random(), theirs.random()):
            return problem
    return ""


class Mirror:
    """A state that serves one generator call after call, and the pairs of byte ranges that make the two alike."""

    def __init__(self, generator: Any) -> None:
        self.generator, self.source, self.state = generator, bit_source_of(generator), random_state_of(generator)
        self.is_python, self.pairs = type(generator) is random.Random, mirrored_bytes(generator, self.state)
        self.spare = self.state.view(np.float64)[SPARE:]
        self.idle_references = sys.getrefcount(self.state)

    def fits(self, generator: Any) -> bool:
        """Someone may still be using the state, and NumPy's hidden generator can be given other bits."""
        is_same = self.is_python or bit_source_of(generator) is self.source
        return is_same and sys.getrefcount(self.state) == self.idle_references


def mirrored_bytes(generator: Any, state: Any) -> list[tuple[memoryview, memoryview]]:
    """The generator's and the state's. There are none unless all are known."""
    bits, theirs = BIT_COPIES[state[BITGEN]], bytes_of(generator)
    if type(generator) is random.Random and (places := python_twister_layout()):
        ours = memoryview(twister_words(bits)).cast("B")
        return [(theirs[places[0]], ours[:-4]), (theirs[places[1]], ours[-4:])]
    if type(generator) not in (np.random.Generator, np.random.RandomState) or not (span := bits_layout(bits.__class__)):
        return []
    pairs = [(bytes_of(bit_source_of(generator))[span], bytes_of(bits)[span])]
    if type(generator) is np.random.Generator:
        return pairs
    if not (places := spare_layout()):
        return []
    ours = memoryview(state[HAS_SPARE : SPARE + 1]).cast("B")
    return [*pairs, (theirs[places[0]], ours[:4]), (theirs[places[1]], ours[8:])]


def mirrored_state_of(generator: Any) -> Any:
    """For a generator that the program holds. Only `commit_mirrored_state` changes the generator."""
    mirror = MIRRORS.get(id(generator))
    if mirror is None or not mirror.fits(generator):
        if len(MIRRORS) >= 64:
            MIRRORS.clear()
        mirror = MIRRORS[id(generator)] = Mirror(generator)
    if not mirror.pairs:
        return random_state_of(generator)
    for theirs, ours in mirror.pairs:
        ours[:] = theirs
    if mirror.is_python:
        spare = generator.gauss_next
        mirror.state[HAS_SPARE], mirror.spare[0] = (0, 0.0) if spare is None else (1, spare)
    return mirror.state


def commit_mirrored_state(generator: Any, state: Any) -> None:
    mirror = MIRRORS.get(id(generator))
    if mirror is None or mirror.state is not state:
        state[HAD_SPARE] |= mirror is None or bool(mirror.pairs)  # A mirror does not keep track of that.
        return commit_random_state(generator, state)
    for theirs, ours in mirror.pairs:
        theirs[:] = ours
    if mirror.is_python:
        generator.gauss_next = mirror.spare.item(0) if state[HAS_SPARE] else None


def random_state_of(generator: Any) -> Any:
    kind = np.random.MT19937 if isinstance(generator, random.Random) else type(bit_source_of(generator))
    if kind not in IDLE_COPIES and not any(kind is getattr(np.random, name, None) for name in BIT_GENERATORS):
        raise Fallback(f"random numbers come from {kind.__name__}, which is not one of NumPy's bit generators")
    idle = IDLE_COPIES.setdefault(kind, [])
    try:
        bitgen = idle.pop()
    except IndexError:
        made = kind(0)
        BIT_COPIES[bitgen := capsule_address(made.capsule)] = made
    state = np.zeros(STATE_WORDS, np.int64)
    state[BITGEN], state[BITGEN_STATE:HAS_SPARE] = bitgen, bitgen_fields(bitgen)[:]
    weakref.finalize(state, idle.append, bitgen).atexit = False  # The program's exit handlers may still draw.
    state[HAD_SPARE] = moved_to(state, generator)[HAS_SPARE]
    return state


def moved_to(state: Any, generator: Any) -> Any:
    """Puts the copy behind a state where a generator is."""
    bits, spare = BIT_COPIES[state[BITGEN]], None
    if isinstance(generator, random.Random):
        _, twister_words(bits)[:], spare = generator.getstate()
    elif type(bit_source_of(generator)) is type(bits):
        copy_bits(bit_source_of(generator), bits)
    else:
        raise Fallback("a generator that is no Mersenne Twister is seeded")
    if isinstance(generator, np.random.RandomState) and (whole := generator.get_state(legacy=False))["has_gauss"]:
        spare = whole["gauss"]
    state[HAS_SPARE], state.view(np.float64)[SPARE] = spare is not None, 0.0 if spare is None else spare
    return state


def copy_bits(source: Any, target: Any) -> None:
    if type(source) is np.random.MT19937:
        to, start = (bitgen_fields(capsule_address(each.capsule))[0] for each in (target, source))
        ctypes.memmove(to, start, 4 * TWISTER_WORDS)
    else:
        target.state = source.state


def commit_random_state(generator: Any, state: Any) -> None:
    bits, has_spare, spare = BIT_COPIES[state[BITGEN]], int(state[HAS_SPARE]), float(state.view(np.float64)[SPARE])
    if isinstance(generator, random.Random):
        generator.setstate((generator.VERSION, tuple(twister_words(bits).tolist()), spare if has_spare else None))
    elif isinstance(generator, np.random.RandomState) and (has_spare or state[HAD_SPARE]):
        generator.set_state(quick_state(bits) | {"has_gauss": has_spare, "gauss": spare})
    else:
        copy_bits(bits, bit_source_of(generator))


def quick_state(bits: Any) -> Any:
    if type(bits) is not np.random.MT19937:
        return bits.state
    *key, position = twister_words(bits).tolist()
    return {"bit_generator": "MT19937", "state": {"key": key, "pos": position}}


@also_in_kernels
def random_word(state: Any) -> Any:
    """32 bits."""
    return c_call(state[NEXT_WORD], 0, (state[BITGEN_STATE],)) & WORD_MASK


@also_in_kernels
def random_fraction(state: Any) -> Any:
    return c_call(state[NEXT_FRACTION], 0.0, (state[BITGEN_STATE],))


@intrinsic
def significant_bits(context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.sub(operands[0].type(64), builder.ctlz(operands[0], numba.core.cgutils.false_bit))

    return numba.int64(numba.int64), generate


def compiled_bit_length(value: Any) -> Any:
    return significant_bits(value)


@in_kernels(compiled_bit_length)
def bit_length(value: Any) -> Any:
    return int(value).bit_length()


@also_in_kernels
def masked_up_to(state: Any, largest: Any) -> Any:
    """Rejection under a bit mask, by which a `RandomState` draws integers and any NumPy generator shuffles."""
    mask = 0x7FFFFFFFFFFFFFFF >> 63 - bit_length(largest)
    while largest:
        value = c_call(state[NEXT_WORD if largest <= WORD_MASK else NEXT_LONG], 0, (state[BITGEN_STATE],)) & mask
        if value <= largest:
            return value
    return 0


@also_in_kernels
def python_bits(state: Any, count: Any) -> Any:
    if count <= 32:
        return random_word(state) >> 32 - count if count else 0
    return random_word(state) | random_word(state) >> 64 - count << 32


@also_in_kernels
def python_below(state: Any, limit: Any) -> Any:
    while True:
        value = python_bits(state, bit_length(limit))
        if value < limit:
            return value
