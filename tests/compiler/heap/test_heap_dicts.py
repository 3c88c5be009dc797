"""Dicts in heap kernels: their order, the kinds that `collections` has, and keys with code of their own."""

from heaps import table_of

test_dicts = table_of("""
WIDTH = 8

class Cell:
    def __init__(self, x, y):
        self.x, self.y = x, y
    def __hash__(self):
        return self.x * WIDTH + self.y
    def __eq__(self, other):
        return (self.x, self.y) == (other.x, other.y)

class Board:
    def __init__(self, pieces):
        self.pieces = pieces
    def __hash__(self):
        return hash(tuple(self.pieces.values()))
    def __eq__(self, other):
        return self.pieces == other.pieces

class Named(Board):
    def __hash__(self):
        return 1

class Thing:
    pass

TAKEN, GROUPS, RECENT = {"a": 1, "b": 2, "c": 3}, defaultdict(list, a=[1]), OrderedDict(a=1, b=2, c=3)
RECENT.move_to_end("a")
SEEN = {Board({"x": 1}): "one", Board({Cell(0, 1): 2}): "two"}

def case_order_after_removals():
    table = {}
    for step in range(500):
        table[step * 7 % 41] = step
        table.pop(step * 11 % 43, None)
        if step % 17 == 0 and table:
            table.popitem()
    return table, list(reversed(table)), next(reversed(table.items())), list(reversed({}.values()))
def case_the_first_of_equal_keys_stays():
    table = {1: "int", 1.0: "float", True: "bool", (0, 2**70): 1}
    table[0.0, 2.0**70] += 1
    return table, table.setdefault(1.0), {None: 1, "": 2, (): 3, -1: 4, -2: 5}
def case_merged():
    table = {**TAKEN, "a": 0, **{"d": 4}}
    table |= {"b": 7}
    table.update([("e", 5), "fg"])
    return table, {"c": 0} | table, dict(zip("ab", (1, 2))), dict(x=1), dict.fromkeys("aba", []), dict(RECENT)
def case_merged_before_the_next_part_is_evaluated():
    return {**TAKEN, "z": TAKEN.pop("a")}
def case_views_of_values_are_never_equal():
    "cannot be compared"
    return [TAKEN.values()] == [TAKEN.values()]
def case_views_are_live():
    keys, pairs = TAKEN.keys(), TAKEN.items()
    TAKEN["d"] = 4
    return len(keys), "d" in keys, 4 in TAKEN.values(), ("d", 4.0) in pairs, ("d", 5) in pairs, ["d", 4] in pairs
def case_values_change_during_a_loop():
    for key, value in TAKEN.items():
        TAKEN[key] = value * 2
def case_a_key_goes_and_comes_back():
    TAKEN["a"] = TAKEN.pop("a")
def case_emptied_and_filled():
    TAKEN.clear()
    TAKEN["z"] = TAKEN
def case_missing_keys():
    try:
        del TAKEN["z"]
    except KeyError:
        return TAKEN.get("z"), GROUPS.get("z"), GROUPS["y"], "z" in GROUPS, Counter()["z"]
def case_nested_defaults():
    table = defaultdict(lambda: defaultdict(int))
    for word in ("ab", "ac", "ab", "ba"):
        table[word[0]][word[1]] += 1
    return dict(table), GROUPS.copy()
def case_compared():
    tables = [{}, {1: 2, 3: 4}, {3: 4.0, 1: 2}, {1: 2, 3: 5}, defaultdict(int, {1: 2, 3: 4}), {1: 2, 5: 4}]
    tables += [OrderedDict(tables[1]), OrderedDict(tables[2]), Counter(tables[1]), Counter({1: 2, 3: 4, 5: 0})]
    return [a == b for a in tables for b in tables]
def case_least_recently_used():
    for key in "bdabe":
        RECENT[key] = 0
        RECENT.move_to_end(key, last=key != "a")
        if len(RECENT) > 3:
            RECENT.popitem(last=False)
    return RECENT.copy()
def case_counted():
    counts = Counter("mississippi")
    counts.update({"m": 3})
    counts.subtract("sssssz")
    del counts["q"]
    return counts, counts.most_common(), counts.most_common(2), counts.total(), list(counts.elements())
def case_counters_combined():
    one, other = Counter({"a": 3, "b": -1, "c": 1.0, "e": 2}), Counter({"d": -2, "c": 1, "a": 5, "f": 1})
    results = one + other, one - other, one | other, one & other
    same = one
    one += other
    other -= Counter("aff")
    return results, same, other
def case_new_objects_as_keys():
    things = [Thing() for _ in range(3)]
    return things, {(thing, 1): at for at, thing in enumerate(things)}
def case_taken_keys_whose_hash_reads_a_dict_and_a_global():
    return SEEN.get(Board({"x": 1})), SEEN.get(Board({Cell(0, 1): 2}))
def case_new_keys_whose_hash_reads_a_dict():
    SEEN[Board({"y": 5})] = "three"
    SEEN[Board({"y": 6})] = "four"
    return {Board({Cell(1, at): at}): at for at in range(3)}
def case_new_keys_whose_equality_reads_a_dict():
    return {Named({Cell(1, at): 0}): at for at in range(3)}
def case_a_key_that_changes():
    "a key has changed"
    table = {(cell := Cell(0, 0)): 1}
    cell.x = 1
    return table
def case_keys_come_during_a_loop():
    "gains or loses keys"
    for key in TAKEN:
        TAKEN[key + "x"] = 0
def case_a_list_as_a_key():
    "not hashable"
    return {[1]: 2}
def case_a_view_outlives_the_call():
    "outlives the call"
    return TAKEN.keys()
""")
