"""Lists, tuples and deques in heap kernels."""

from heaps import table_of

test_sequences = table_of("""
BOUNDS = [None, -9, -3, -1, 0, 1, 4, 9]
TAKEN, QUEUE = [3, 1, 2], deque([1, 2, 3], 4)

def attempt(function, *arguments):
    try:
        return function(*arguments)
    except IndexError:
        return "index"
    except ValueError:
        return "value"

def cuts():
    return [(a, b, c) for a in BOUNDS for b in BOUNDS for c in (None, 1, 2, -1, -2)]

def assigned(a, b, c, new):
    items = [0, 1, 2, 3, 4]
    items[a:b:c] = items if new is None else new
    return items

def deleted(a, b, c):
    items = [0, 1, 2, 3, 4]
    del items[a:b:c]
    return items

def case_slices():
    return [row[a:b:c] for row in ([0, 1, 2, 3, 4], (0, 1, 2), [], "abcde") for a, b, c in cuts()]
def case_slices_assigned():
    return [attempt(assigned, a, b, c, new) for a, b, c in cuts() for new in ([], "xy", (7, 8, 9), None)]
def case_slices_deleted():
    return [deleted(a, b, c) for a, b, c in cuts()]
def case_subscripts():
    return [attempt(lambda: row[at]) for row in ([1, 2], (1, 2), deque("ab"), "ab") for at in (-3, -2, 0, True, 2)]
def case_inserted_and_popped():
    items, taken = list(range(12)), []
    for at in BOUNDS[1:] * 9:
        items.insert(at, len(taken))
        items.insert(0, at)
        taken.append(attempt(items.pop, 2 * at))
    return items, taken
def case_a_list_as_a_queue():
    items = [0]
    for step in range(300):
        items += [step, items.pop(0)] if step % 3 else ()
        items.insert(0, items.pop())
    return items
def case_found_between_bounds():
    return [attempt([5, 6, 5, 7].index, 5, a, b) for a in BOUNDS[1:] for b in BOUNDS[1:]], (5, 6, 5).index(5, 1)
def case_searched_often_while_it_changes():
    items, found = list(range(20)), []
    for step in range(200):
        found.append((step % 37 in items, attempt(items.index, step % 23 + 0.0), (1, step % 2) in items))
        if step % 50 == 49:
            items[3], items[-1] = 36, (1, True)
            items.reverse()
        items += [step] * (step % 9 == 0)
    return found
def case_equal_items_of_other_types():
    items = [1.0, True, 1, "1", None, (1,), [1]]
    items.remove(1)
    return items, items.count(1), items.index([True]), (1.0,) in items
def case_repeated_rows_share_their_items():
    grid = [[0] * 2] * 2
    grid[0][1] = 5
    same = grid
    grid *= 2
    return grid, same, 2 * (1, 2), [1] * -1, [1] * True
def case_in_place_or_new():
    first = second = [1]
    first += "ab"
    third = first + [2]
    first.extend(first)
    return first, second, third
def case_changed_during_a_loop():
    items, seen = [1, 2, 3, 4, 5, 6], []
    for item in items:
        seen.append(item)
        items.remove(item) if item % 2 else items.append(item + 11)
    for item in reversed(items):
        seen.append(item)
        del items[-2:]
    return items, seen
def case_compared():
    rows = [[], [1], [1, 2], [1.0, 3], [2], [1, 2, 0]]
    return [(a < b, a == b, tuple(a) >= tuple(b), a == tuple(b), deque(a) != deque(b)) for a in rows for b in rows]
def case_unpacked():
    first, *middle, last = range(4)
    (a, b), [c], *nothing = "xy", {5: 6}
    return first, middle, last, a, b, c, nothing, [*middle, *"ab"], (*middle, 0)
def case_unpacked_wrongly():
    def two(items):
        a, b = items
    return [attempt(two, items) for items in ([1], "abc", iter((1, 2)), itertools.count())]
def case_a_swap_that_moves_its_own_index():
    items, at = [1, 2, 0], 0
    items[at], items[items[at]] = items[items[at]], items[at]
    at, items[at] = 2, 9
    return items
def case_sorted_stably():
    pairs = [(at * 7 % 5, at) for at in range(40)]
    by_first = operator.itemgetter(0)
    return sorted(pairs, key=by_first), sorted(pairs, key=by_first, reverse=True), sorted([1, 1.0, True, 0.0, -0.0])
def case_taken_ones_change_in_place():
    TAKEN.sort()
    QUEUE.extend(TAKEN)
    return TAKEN
def case_bounded_deques():
    queues = [deque("abc", most) for most in (0, 1, 4, None)]
    for queue in queues:
        queue.append(1)
        queue.extendleft((2, 3))
        queue += queue
        queue.rotate(-7)
    return queues, [queue.maxlen for queue in queues], [attempt(queue.copy().popleft) for queue in queues]
def case_a_deque_from_both_ends():
    queue = deque()
    for step in range(200):
        queue.appendleft(step) if step % 3 else queue.append(step)
        queue.rotate(step)
        if step % 5 == 0:
            queue[-1] = queue.pop() if len(queue) > 1 else None
    return queue, list(reversed(queue))
def case_a_deque_that_grows_during_a_loop():
    "a deque changes during a loop"
    for item in QUEUE:
        QUEUE.append(item)
def case_loops_over_one_deque():
    pairs = [(a, b) for a in QUEUE for b in reversed(QUEUE)]
    QUEUE.append(4)
    return pairs, list(QUEUE)
def case_a_deque_that_turns_between_two_loops():
    "a deque changes during a loop"
    for item in QUEUE:
        QUEUE.rotate()
        sum(QUEUE)
def case_a_nan_in_a_sort():
    "NaN"
    return sorted([2.0, math.nan, 1.0])
def case_a_nan_in_a_search():
    "NaN"
    return math.nan in [math.nan]
def case_an_error_that_nothing_catches():
    "an index is out of range"
    TAKEN.append(4)
    return TAKEN[4]
""")
