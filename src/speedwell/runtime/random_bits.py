"""The Mersenne Twister and PCG64, on a private copy of a generator's state that is committed only on success.

A state is an int64 array: the twister's position or PCG64's spare half-word, a cached Gaussian, and then the key.
"""

import random
from typing import Any

from speedwell.runtime.arithmetic import intrinsic
from speedwell.runtime.dispatch import Fallback, njit, np, numba

POSITION, HAS_GAUSS, GAUSS, KEY = range(4)
TWISTER_WORDS = 624
PCG_WORDS = 5
WORD_MASK = 0xFFFFFFFF

# These allocate nothing, and counting references to the state would cost more than a draw does.
drawing = njit(error_model="numpy", _nrt=False, no_cfunc_wrapper=True)


def random_state_of(generator: Any) -> Any:
    """`generator` is a `random.Random`, a `RandomState` or a `Generator`."""
    if isinstance(generator, random.Random):
        _, words, gauss = generator.getstate()
        return packed_state(words[-1], gauss is not None, gauss or 0.0, np.array(words[:-1], np.int64))
    state = numpy_state_of(generator)
    inner, cached = state["state"], (state.get("has_gauss", 0), state.get("gauss", 0.0))
    if state["bit_generator"] == "MT19937":
        return packed_state(inner["pos"], *cached, inner["key"])
    if state["bit_generator"] != "PCG64":
        raise Fallback(f"random numbers come from {state['bit_generator']}, which is not supported")
    key = np.array([*divmod(inner["state"], 2**64), *divmod(inner["inc"], 2**64), state["uinteger"]], np.uint64)
    return packed_state(state["has_uint32"], *cached, key.view(np.int64))


def numpy_state_of(generator: Any) -> Any:
    is_legacy = isinstance(generator, np.random.RandomState)
    return generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state


def packed_state(position: int, has_gauss: int, gauss: float, key: Any) -> Any:
    packed = np.empty(KEY + len(key), np.int64)
    packed[POSITION], packed[HAS_GAUSS], packed[KEY:] = position, has_gauss, key
    packed.view(np.float64)[GAUSS] = gauss
    return packed


def commit_random_state(generator: Any, packed: Any) -> None:
    position, has_gauss, gauss = int(packed[POSITION]), int(packed[HAS_GAUSS]), float(packed.view(np.float64)[GAUSS])
    key = packed[KEY:].view(np.uint64).tolist()
    if isinstance(generator, random.Random):
        generator.setstate((generator.VERSION, (*key, position), gauss if has_gauss else None))
        return
    state: Any = {"bit_generator": "MT19937", "state": {"key": key, "pos": position}}
    if len(key) == PCG_WORDS:
        inner = {"state": key[0] << 64 | key[1], "inc": key[2] << 64 | key[3]}
        state = {"bit_generator": "PCG64", "state": inner, "has_uint32": position, "uinteger": key[4]}
    if isinstance(generator, np.random.RandomState):
        generator.set_state(state | {"has_gauss": has_gauss, "gauss": gauss})
    else:
        generator.bit_generator.state = state


def bit_source_of(generator: Any) -> Any:
    """What holds the state. Two generators may share one."""
    return getattr(generator, "bit_generator", None) or getattr(generator, "_bit_generator", generator)


@intrinsic
def high_product(context: Any, left: Any, right: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        wide = numba.core.cgutils.ir.IntType(128)
        product = builder.mul(*(builder.zext(operand, wide) for operand in operands))
        return builder.trunc(builder.lshr(product, wide(64)), operands[0].type)

    return numba.uint64(numba.uint64, numba.uint64), generate


@drawing
def pcg_output(state: Any) -> Any:
    factor_high, factor_low = np.uint64(0x2360ED051FC65DA4), np.uint64(0x4385DF649FCCF645)
    high, low, step = np.uint64(state[KEY]), np.uint64(state[KEY + 1]), np.uint64(state[KEY + 3])
    high = high * factor_low + low * factor_high + high_product(low, factor_low) + np.uint64(state[KEY + 2])
    low = low * factor_low + step
    high += np.uint64(low < step)
    state[KEY], state[KEY + 1] = np.int64(high), np.int64(low)
    folded, turn = high ^ low, high >> np.uint64(58)
    return folded >> turn | folded << (np.uint64(64) - turn & np.uint64(63))


@drawing
def twisted(word: Any, following: Any, distant: Any) -> Any:
    return distant ^ (word & 0x80000000 | following & 0x7FFFFFFF) >> 1 ^ -(following & 1) & 0x9908B0DF


@drawing
def twist(state: Any) -> None:
    for at in range(KEY, KEY + 227):
        state[at] = twisted(state[at], state[at + 1], state[at + 397])
    for at in range(KEY + 227, KEY + 623):
        state[at] = twisted(state[at], state[at + 1], state[at - 227])
    state[KEY + 623] = twisted(state[KEY + 623], state[KEY], state[KEY + 396])
    state[POSITION] = 0


@drawing
def twister_output(state: Any) -> Any:
    if state[POSITION] >= TWISTER_WORDS:
        twist(state)
    word = state[np.uint64(KEY + state[POSITION])]
    state[POSITION] += 1
    word ^= word >> 11
    word ^= word << 7 & 0x9D2C5680
    word ^= word << 15 & 0xEFC60000
    return word ^ word >> 18


@drawing
def random_word(state: Any) -> Any:
    """32 bits."""
    if len(state) > KEY + PCG_WORDS:
        return twister_output(state)
    state[POSITION] ^= 1
    if not state[POSITION]:
        return state[KEY + 4]
    both = np.int64(pcg_output(state))
    state[KEY + 4] = both >> 32 & WORD_MASK
    return both & WORD_MASK


@drawing
def random_long(state: Any) -> Any:
    """64 bits."""
    if len(state) > KEY + PCG_WORDS:
        return np.uint64(twister_output(state)) << np.uint64(32) | np.uint64(twister_output(state))
    return pcg_output(state)


@drawing
def random_fraction(state: Any) -> Any:
    if len(state) > KEY + PCG_WORDS:
        return ((twister_output(state) >> 5 << 26) + (twister_output(state) >> 6)) / 9007199254740992.0
    return np.int64(pcg_output(state) >> np.uint64(11)) / 9007199254740992.0


@intrinsic
def bit_length(context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return builder.sub(operands[0].type(64), builder.ctlz(operands[0], numba.core.cgutils.false_bit))

    return numba.int64(numba.int64), generate


@drawing
def masked_up_to(state: Any, largest: Any) -> Any:
    """NumPy's older way to a bounded integer, which shuffles still use."""
    mask = np.int64((np.uint64(1) << np.uint64(bit_length(largest))) - np.uint64(1))
    while largest:
        value = (random_word(state) if largest <= WORD_MASK else np.int64(random_long(state))) & mask
        if value <= largest:
            return value
    return 0


@drawing
def scaled_up_to(state: Any, largest: Any) -> Any:
    """Lemire's way to a bounded integer, which a `Generator` uses."""
    count = np.uint64(largest) + np.uint64(1)
    while largest > WORD_MASK:
        bits = random_long(state)
        if bits * count >= count or bits * count >= (np.uint64(0) - count) % count:
            return np.int64(high_product(bits, count))
    while largest:
        product = np.uint64(random_word(state)) * count
        rest = product & np.uint64(WORD_MASK)
        if rest >= count or rest >= np.uint64(WORD_MASK - largest) % count:
            return np.int64(product >> np.uint64(32))
    return 0


@drawing
def python_bits(state: Any, count: Any) -> Any:
    if count <= 32:
        return twister_output(state) >> 32 - count if count else 0
    return twister_output(state) | twister_output(state) >> 64 - count << 32


@drawing
def python_below(state: Any, limit: Any) -> Any:
    while True:
        value = python_bits(state, bit_length(limit))
        if value < limit:
            return value
