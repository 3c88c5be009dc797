"""`heapq`, `bisect`, `itertools` and `random` in heap kernels."""

from heaps import table_of

test_library = table_of("""
import colorsys, struct
OWN, MARKED = random.Random(5), random.Random(6)
MARKED.label = "has an attribute"
NUMBERS = [at * 37 % 23 for at in range(40)]
DRAW, MARKED_DRAWS = OWN.random, [MARKED.random]

def case_the_layout_of_a_heap():
    heap = [(number % 5, float(number), at) for at, number in enumerate(NUMBERS)]
    heapq.heapify(heap)
    taken = [heap[:]]
    for number in NUMBERS:
        heapq.heappush(heap, (number % 7, 0.0, 0))
        taken += heapq.heappop(heap), heapq.heappushpop(heap, (number,)), heapq.heapreplace(heap, (3, number))
    return heap, taken
def case_pixels_as_bytes():
    pixels = [bytes([number, 255 - number]) + struct.pack("=h", number) for number in NUMBERS]
    return pixels, struct.unpack("=hh", pixels[1]), colorsys.hsv_to_rgb(0.3, 1, 0.5)
def case_equal_items_in_a_heap():
    heap = [1, 1.0, True, 0, 0.0, False, 1.0, 0]
    heapq.heapify(heap)
    return [heapq.heappop(heap) for _ in range(8)]
def case_the_smallest_and_the_largest():
    rest = lambda pair: pair[1] % 4
    counts = (-1, 0, 1, 5, 50)
    return [(heapq.nsmallest(n, enumerate(NUMBERS), rest), heapq.nlargest(n, [*enumerate(NUMBERS)], rest)) for n in counts]
def case_bisection():
    items = []
    for number in NUMBERS:
        bisect.insort(items, number) if number % 2 else bisect.insort_left(items, float(number + 1))
    return items, [(bisect.bisect(items, x, 3, 30), bisect.bisect_left(items, x, key=int)) for x in range(-1, 25)]
def case_combinations():
    functions = itertools.combinations, itertools.combinations_with_replacement, itertools.permutations
    return [list(function("abcd"[:size], r)) for function in functions for size in range(5) for r in range(6)]
def case_products():
    return [*itertools.product("ab", (1, 2), repeat=2)], [*itertools.product()], [*itertools.product("ab", "")]
def case_endless_iterators():
    return list(zip(itertools.count(2**63 - 2), itertools.cycle("ab"), itertools.repeat(0), itertools.repeat(1, 5)))
def case_slices_of_an_iterator():
    results = []
    for start, stop, step in itertools.product((None, 0, 2, 12), (None, 0, 5, 6), (None, 1, 3)):
        numbers = iter(range(9))
        results.append((list(itertools.islice(numbers, start, stop, step)), next(numbers, None)))
    return results, list(itertools.islice("abc", None)), list(itertools.islice("abc", 2))
def case_running_values():
    totals = [*itertools.accumulate(NUMBERS)], [*itertools.accumulate([3, 1], min, initial=2)]
    return totals, [*itertools.pairwise("abc")], functools.reduce(operator.mul, NUMBERS[1:20], 1)
def case_chains():
    return [*itertools.chain("ab", [1])], [*itertools.chain.from_iterable(["ab", ()])], [*filter(None, NUMBERS)]
def case_filters():
    numbers, small = iter(NUMBERS), lambda number: number < 15
    kept = [*itertools.takewhile(small, numbers)], next(numbers), [*itertools.dropwhile(small, NUMBERS)]
    return kept, [*itertools.compress(NUMBERS, [1, 0, 1])], [*itertools.filterfalse(small, NUMBERS)]
def case_longest():
    return [*itertools.zip_longest("abc", [1], fillvalue=0)], [*itertools.zip_longest()]
def case_groups():
    whole = [(key, list(group)) for key, group in itertools.groupby(NUMBERS, key=lambda number: number // 12)]
    stale = list(itertools.groupby("aabcc"))
    return whole, [(key, list(group)) for key, group in stale], [next(each) for _, each in itertools.groupby("aabcc")]
def case_strict_zips():
    try:
        return list(zip("ab", "abc", strict=True))
    except ValueError:
        return list(zip("ab", "ab", strict=True))
def case_whole_draws():
    return [(random.randrange(n), OWN.randint(-n, n), random.randrange(n, -n, -3)) for n in (1, 2, 9, 2**32, 2**59)]
def case_bits():
    return [OWN.getrandbits(count) for count in (0, 1, 32, 33, 63, 64, 65, 128)]
def case_real_draws():
    return [(DRAW(), random.uniform(1, 3), random.gauss(0, 2), OWN.normalvariate(), OWN.expovariate(2)) for _ in range(301)]
def case_draws_that_python_makes():
    return random.random(), random.betavariate(2, 3), random.triangular(), random.random()
def case_draws_of_items():
    random.shuffle(NUMBERS)
    samples = [OWN.sample(range(size), k) for size in (21, 22, 85, 86, 300) for k in (0, 5, 6, 21)]
    return samples, random.choice("abc"), random.choices(NUMBERS, k=3), OWN.choices("abc", [1, 0, 2.5], k=9)
def case_seeds():
    random.seed("text")
    fresh = random.Random(7)
    return fresh.gauss(), random.random()
def case_an_empty_draw():
    try:
        random.choice([])
    except IndexError:
        return random.random()
def case_a_generator_with_attributes():
    "has no code for"
    return MARKED_DRAWS[0]()
def case_a_seed_from_the_clock():
    "seeded by the clock"
    OWN.seed(None)
""")
