"""QUADPACK's QAGS and QAGI (Piessens and others, public domain), which SciPy's `quad` runs, turned inside out.

The caller evaluates the integrand, so that it can be inlined. Each step takes the values at the points that the last
step asked for. Wherever SciPy would warn, this declines. Positions in the rows of `work` count from 1.
"""

from typing import Any

from speedwell.runtime.arithmetic import libm_pow
from speedwell.runtime.dispatch import Fallback, njit, np

QUAD_ROWS = 11
POINTS, SAMPLES, SETTINGS, PROGRESS, LOWS, HIGHS, AREAS, ERRORS, RANKING, EPSILONS, RECENT = range(QUAD_ROWS)
"""`SETTINGS` holds the ends, the two tolerances and the limit. `PROGRESS` starts with the integral and its error."""

EPSILON, TINY, HUGE = 2.0**-52, 2.0**-1022, 1.7976931348623157e308

# A node, its Kronrod weight and its Gauss weight: the centre, and then each pair in the order of evaluation.
RULE_21 = np.array([
    (0.0, 0.149445554002916905664936468389821, 0.0),
    (0.973906528517171720077964012084452, 0.032558162307964727478818972459390, 0.066671344308688137593568809893332),
    (0.865063366688984510732096688423493, 0.075039674810919952767043140916190, 0.149451349150580593145776339657697),
    (0.679409568299024406234327365114874, 0.109387158802297641899210590325805, 0.219086362515982043995534934228163),
    (0.433395394129247190799265943165784, 0.134709217311473325928054001771707, 0.269266719309996355091226921569469),
    (0.148874338981631210884826001129720, 0.147739104901338491374841515972068, 0.295524224714752870173892994651338),
    (0.995657163025808080735527280689003, 0.011694638867371874278064396062192, 0.0),
    (0.930157491355708226001207180059508, 0.054755896574351996031381300244580, 0.0),
    (0.780817726586416897063717578345042, 0.093125454583697605535065465083366, 0.0),
    (0.562757134668604683339000099272694, 0.123491976262065851077958109831074, 0.0),
    (0.294392862701460198131126603103866, 0.142775938577060080797094273138717, 0.0),
])  # fmt: skip
RULE_15 = np.array([
    (0.0, 0.209482141084727828012999174891714, 0.417959183673469387755102040816327),
    (0.991455371120812639206854697526329, 0.022935322010529224963732008058970, 0.0),
    (0.949107912342758524526189684047851, 0.063092092629978553290700663189204, 0.129484966168869693270611432679082),
    (0.864864423359769072789712788640926, 0.104790010322250183839876322541518, 0.0),
    (0.741531185599394439863864773280788, 0.140653259715525918745189590510238, 0.279705391489276667901467771423780),
    (0.586087235467691130294144838258730, 0.169004726639267902826583426598550, 0.0),
    (0.405845151377397166906606412076961, 0.190350578064785409913256402421014, 0.381830050505118944950369775488975),
    (0.207784955007898467600689403773245, 0.204432940075298892414161999234649, 0.0),
])  # fmt: skip

quadrature_step = njit(error_model="numpy", _nrt=False, no_cfunc_wrapper=True)
# Compiling a way to call each of these from Python would only take time.
in_place = njit(error_model="numpy", _nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True)


@in_place
def infinite_ends(work: Any) -> Any:
    return int(work[SETTINGS, 0] == -np.inf) + int(work[SETTINGS, 1] == np.inf)


@in_place
def rule_node(rule: Any, node: Any, low: Any, high: Any) -> Any:
    offset = 0.5 * (high - low) * rule[(node + 1) // 2, 0]
    return 0.5 * (low + high) + (-offset if node % 2 else offset)


@in_place
def ask_for(work: Any, first: Any, low: Any, high: Any) -> Any:
    """Lists an interval's points from position `first`, and gives where they end. An infinite range maps to (0, 1]."""
    ends, start, stop = infinite_ends(work), work[SETTINGS, 0], work[SETTINGS, 1]
    for node in range(15 if ends else 21):
        t = rule_node(RULE_15 if ends else RULE_21, node, low, high)
        if ends == 2:
            work[POINTS, first + 15 + node] = -((1.0 - t) / t)
        far = (1.0 - t) / t if ends else 0.0
        work[POINTS, first + node] = (
            t if not ends else far if ends == 2 else start + far if stop == np.inf else stop - far
        )
    return first + (15 * ends or 21)


@in_place
def kronrod(work: Any, first: Any, low: Any, high: Any) -> Any:
    """An interval's area, its error, the area under the absolute value, and that around the mean."""
    ends, values, half = infinite_ends(work), work[SAMPLES, first:], 0.5 * (high - low)
    rule = RULE_15 if ends else RULE_21
    for node in range(15 if ends else 0):
        t = rule_node(rule, node, low, high)
        values[node] = ((values[node] + values[15 + node] if ends == 2 else values[node]) / t) / t
    fine, coarse = rule[0, 1] * values[0], rule[0, 2] * values[0]
    size = abs(fine)
    for pair in range(1, len(rule)):
        left, right = values[2 * pair - 1], values[2 * pair]
        fine, coarse = fine + rule[pair, 1] * (left + right), coarse + rule[pair, 2] * (left + right)
        size += rule[pair, 1] * (abs(left) + abs(right))
    mean = 0.5 * fine
    spread = rule[0, 1] * abs(values[0] - mean)
    for outermost in range(1, len(rule)):
        pair = outermost if ends else (outermost + 1) // 2 + 5 * (outermost % 2)
        spread += rule[pair, 1] * (abs(values[2 * pair - 1] - mean) + abs(values[2 * pair] - mean))
    size, spread, error = size * abs(half), spread * abs(half), abs((fine - coarse) * half)
    if not size < HUGE:
        raise Fallback("an integrand is not finite")
    if spread != 0.0 and error != 0.0:
        error = spread * min(1.0, libm_pow(200.0 * error / spread, 1.5))
    return fine * half, max(EPSILON * 50.0 * size, error) if size > TINY / (50.0 * EPSILON) else error, size, spread


@in_place
def ranked_count(limit: Any, count: Any) -> Any:
    """Intervals beyond this many could never be reached before the limit is."""
    return limit + 3 - count if count > limit // 2 + 2 else count


@in_place
def rerank(work: Any, count: Any, split: Any, rank: Any) -> Any:
    """Ranks the two halves by their errors: `split`, which had `rank`, and the new one. Gives the rank to split."""
    ranking, errors = work[RANKING], work[ERRORS]
    if count == 2:
        ranking[1], ranking[2] = 1, 2
        return rank
    while rank > 1 and errors[split] > errors[int(ranking[rank - 1])]:
        ranking[rank], rank = ranking[rank - 1], rank - 1
    last, at = ranked_count(int(work[SETTINGS, 4]), count), rank + 1
    while at < last and errors[split] < errors[int(ranking[at])]:
        ranking[at - 1], at = ranking[at], at + 1
    ranking[min(at, last) - 1] = split
    while last > at and errors[count] >= errors[int(ranking[last - 1])]:
        ranking[last], last = ranking[last - 1], last - 1
    ranking[last] = count
    return rank


@in_place
def extrapolate(work: Any, length: Any, calls: Any) -> Any:
    """Wynn's epsilon algorithm: the table's new length, the limit of the sequence, and its error."""
    table, recent = work[EPSILONS], work[RECENT]
    limit, error, at, full, columns = table[length], HUGE, length, length, (length - 1) // 2
    if length < 3:
        return length, limit, error
    table[length + 2], table[length] = table[length], HUGE
    for column in range(1, columns + 1):
        first, second, third, earlier = table[at - 2], table[at - 1], table[at + 2], table[at]
        late, early = abs(third - second), abs(second - first)
        late_is_noise = late <= max(abs(third), abs(second)) * EPSILON
        early_is_noise = early <= max(abs(second), abs(first)) * EPSILON
        if late_is_noise and early_is_noise:
            return length, third, max(late + early, 5.0 * EPSILON * abs(third))
        table[at] = second
        noisy = late_is_noise or early_is_noise or abs(second - earlier) <= max(abs(second), abs(earlier)) * EPSILON
        total = 1.0 / (second - earlier) + 1.0 / (third - second) - 1.0 / (second - first)
        if noisy or not abs(total * second) > 1e-4:
            length = 2 * column - 1
            break
        table[at] = guess = second + 1.0 / total
        at -= 2
        if late + abs(guess - third) + early <= error:
            limit, error = guess, late + abs(guess - third) + early
    length = 49 if length == 50 else length
    for at in range(2 - full % 2, 2 - full % 2 + 2 * (columns + 1), 2):
        table[at] = table[at + 2]
    for at in range(1, length + 1):
        table[at] = table[at + full - length]
    if calls < 4:
        recent[calls] = limit
        return length, limit, HUGE
    error = abs(limit - recent[3]) + abs(limit - recent[2]) + abs(limit - recent[1])
    recent[1], recent[2], recent[3] = recent[2], recent[3], limit
    return length, limit, max(error, 5.0 * EPSILON * abs(limit))


# What `PROGRESS` holds.
(
    INTEGRAL, ITS_ERROR, INTERVALS, SPLIT, SPLIT_RANK, AREA, ERROR_SUM, SIZE, IS_POSITIVE, STALLS, GROWTHS, SMALL,
    LARGE_ERROR, TARGET, EXTRAPOLATING, TABLE_LENGTH, EXTRAPOLATIONS, MISSES,
) = range(18)  # fmt: skip


@in_place
def ask_for_halves(work: Any, rank: Any) -> Any:
    split = int(work[RANKING, rank])
    work[PROGRESS, SPLIT], work[PROGRESS, SPLIT_RANK] = split, rank
    low, high = work[LOWS, split], work[HIGHS, split]
    return ask_for(work, ask_for(work, 0, low, 0.5 * (low + high)), 0.5 * (low + high), high)


@quadrature_step
def start_quadrature(work: Any) -> Any:
    """`work` is zeros but for its `SETTINGS`. Gives the number of points to evaluate."""
    infinite = infinite_ends(work)
    work[LOWS, 1], work[HIGHS, 1] = (0.0, 1.0) if infinite else (work[SETTINGS, 0], work[SETTINGS, 1])
    return ask_for(work, 0, work[LOWS, 1], work[HIGHS, 1])


@in_place
def tolerance_for(work: Any, area: Any) -> Any:
    return max(work[SETTINGS, 2], work[SETTINGS, 3] * abs(area))


@in_place
def first_estimate(work: Any) -> Any:
    now = work[PROGRESS]
    area, error, size, spread = kronrod(work, 0, work[LOWS, 1], work[HIGHS, 1])
    if tolerance_for(work, area) < error <= 100.0 * EPSILON * size:
        raise Fallback("an integral is lost in rounding")
    now[INTEGRAL], now[ITS_ERROR] = area, error
    if (error <= tolerance_for(work, area) and error != spread) or error == 0.0:
        return 0
    work[AREAS, 1], work[ERRORS, 1], work[RANKING, 1], work[EPSILONS, 1] = area, error, 1, area
    now[INTERVALS], now[AREA], now[ERROR_SUM], now[ITS_ERROR], now[TABLE_LENGTH] = 1, area, error, HUGE, 2
    now[SIZE], now[IS_POSITIVE] = size, abs(area) >= (1.0 - 50.0 * EPSILON) * size
    return ask_for_halves(work, 1)


@in_place
def take_halves(work: Any, count: Any, split: Any) -> Any:
    """Replaces an interval by its halves, and gives their error."""
    now, low, high = work[PROGRESS], work[LOWS, split], work[HIGHS, split]
    middle, old_area, old_error = 0.5 * (low + high), work[AREAS, split], work[ERRORS, split]
    left, left_error, _, left_spread = kronrod(work, 0, low, middle)
    right, right_error, _, right_spread = kronrod(work, 15 * infinite_ends(work) or 21, middle, high)
    area, error = left + right, left_error + right_error
    now[ERROR_SUM], now[AREA] = now[ERROR_SUM] + error - old_error, now[AREA] + area - old_area
    if left_spread != left_error and right_spread != right_error:
        now[STALLS] += abs(old_area - area) <= 1e-5 * abs(area) and error >= 0.99 * old_error
        now[GROWTHS] += count > 10 and error > old_error
    too_narrow = max(abs(low), abs(high)) <= (1.0 + 100.0 * EPSILON) * (abs(middle) + 1000.0 * TINY)
    if now[STALLS] >= 5 or now[GROWTHS] >= 20 or count == work[SETTINGS, 4] or too_narrow:
        raise Fallback("an integral does not converge")
    one, other = (count, split) if right_error > left_error else (split, count)
    work[LOWS, one], work[HIGHS, one], work[AREAS, one], work[ERRORS, one] = low, middle, left, left_error
    work[LOWS, other], work[HIGHS, other], work[AREAS, other], work[ERRORS, other] = middle, high, right, right_error
    return error


@in_place
def is_large(work: Any, rank: Any) -> Any:
    interval = int(work[RANKING, rank])
    return abs(work[HIGHS, interval] - work[LOWS, interval]) > work[PROGRESS, SMALL]


@in_place
def extrapolation_step(work: Any) -> Any:
    now = work[PROGRESS]
    now[EXTRAPOLATIONS], now[MISSES] = now[EXTRAPOLATIONS] + 1, now[MISSES] + 1
    work[EPSILONS, int(now[TABLE_LENGTH]) + 1] = now[AREA]
    now[TABLE_LENGTH], limit, error = extrapolate(work, int(now[TABLE_LENGTH]) + 1, int(now[EXTRAPOLATIONS]))
    if now[MISSES] > 5 and now[ITS_ERROR] < 1e-3 * now[ERROR_SUM]:
        raise Fallback("an integral does not converge")
    if error < now[ITS_ERROR]:
        now[MISSES], now[ITS_ERROR], now[INTEGRAL], now[TARGET] = 0, error, limit, tolerance_for(work, limit)
        if error <= now[TARGET]:
            cancels = not now[IS_POSITIVE] and max(abs(limit), abs(now[AREA])) <= now[SIZE] * 0.01
            if not cancels and (not 0.01 <= limit / now[AREA] <= 100.0 or now[ERROR_SUM] > abs(now[AREA])):
                raise Fallback("an integral may diverge")
            return 0
    now[EXTRAPOLATING], now[SMALL], now[LARGE_ERROR] = 0, now[SMALL] * 0.5, now[ERROR_SUM]
    return ask_for_halves(work, 1)


@quadrature_step
def advance_quadrature(work: Any) -> Any:
    """Gives the number of points to evaluate next, which is 0 once the integral is known."""
    now = work[PROGRESS]
    if not now[INTERVALS]:
        return first_estimate(work)
    now[INTERVALS] += 1
    count, split = int(now[INTERVALS]), int(now[SPLIT])
    low, high, old_error = work[LOWS, split], work[HIGHS, split], work[ERRORS, split]
    error, rank = take_halves(work, count, split), rerank(work, count, split, int(now[SPLIT_RANK]))
    if now[ERROR_SUM] <= tolerance_for(work, now[AREA]):
        now[INTEGRAL], now[ITS_ERROR] = 0.0, now[ERROR_SUM]
        for interval in range(1, count + 1):
            now[INTEGRAL] += work[AREAS, interval]
        return 0
    if count == 2:
        now[SMALL], now[LARGE_ERROR] = abs(high - low) * 0.375, now[ERROR_SUM]
        now[TARGET], work[EPSILONS, 2] = tolerance_for(work, now[AREA]), now[AREA]
    if count == 2 or now[TABLE_LENGTH] == 1:
        return ask_for_halves(work, rank)
    now[LARGE_ERROR] = now[LARGE_ERROR] - old_error + (error if abs(0.5 * (low + high) - low) > now[SMALL] else 0.0)
    if not now[EXTRAPOLATING]:
        if is_large(work, rank):
            return ask_for_halves(work, rank)
        now[EXTRAPOLATING], rank = 1, 2
    if now[LARGE_ERROR] > now[TARGET]:
        for later in range(rank, ranked_count(int(work[SETTINGS, 4]), count) + 1):
            if is_large(work, later):
                return ask_for_halves(work, later)
    return extrapolation_step(work)
