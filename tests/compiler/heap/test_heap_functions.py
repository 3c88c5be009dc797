"""Arguments, scopes, closures and generators in heap kernels."""

from heaps import table_of

test_functions = table_of("""
LOG, COUNT = [], 0

def noted(value):
    LOG.append(value)
    return value

def mixed(a, b=2, /, c=3.5, *rest, d=None, e=(1, 2)):
    return a, b, c, rest, d, e

def remembering(item, seen=[]):
    seen.append(item)
    return seen

def counter(step):
    total = 0
    def advance(times=1):
        nonlocal total
        total += step * times
        return total
    return advance

def doubled(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return 2 * function(*arguments)
    return wrapper

@doubled
def plus_one(number):
    return number + 1

def evens(limit):
    noted("started")
    for number in range(limit):
        if number > 6:
            return
        if number % 2 == 0:
            yield number

def halved(number):
    return 10 // number

class Box:
    size = 3

def awkward(shared, outside=None, *, push=1):
    return shared.size, outside and outside.size, push

def unfinished(is_reached):
    if is_reached:
        with open("nowhere") as id:
            fields = id.read()
        return id, fields
    later: int
    return later if is_reached else 0

TICK, RECORD, LOOK_UP = counter(5), LOG.append, {"a": 1}.get
SHOUTS = ["text".upper]
FUNCTIONS = [lambda x: x + 1, lambda x: x * 2, abs, operator.neg]

def case_arguments():
    return mixed(1), mixed(1, 2, 3, 4, 5, e=6), mixed(1, d=4, c=5), mixed(*[1, 2], *"abc")
def case_order_of_evaluation():
    mixed(noted(1), e=noted(2), d=noted(3))
    noted([0, 0])[noted(1)] = noted(4)
    noted([0])[noted(0)] += noted(5)
    return {noted(6): noted(7)}, noted(8) < noted(7) < noted(9), noted(0) and noted(10) or noted(11)
def case_a_generator_runs_after_the_other_arguments():
    return sorted((noted(at) for at in range(2)), reverse=noted(True))
def case_a_mutable_default():
    return remembering(1), remembering(2), remembering(3, [])
def case_closures_made_here_and_before():
    own = counter(2)
    return own(), own(3), TICK(), TICK(2), counter(1)(), plus_one(3), [each(-4) for each in FUNCTIONS]
def case_methods_kept_in_variables():
    add = (items := []).append
    add(LOOK_UP("a"))
    RECORD(items)
def case_library_methods_as_values():
    return sorted("bAc", key=str.upper), sorted(range(3), key=[5, 1, 3].__getitem__), operator.mul("a", 2)
def case_a_bound_method_of_a_string():
    "has no code for"
    return SHOUTS[0]("other")
def case_late_and_early_binding():
    late, early = [lambda: at for at in range(3)], [lambda at=at: at for at in range(3)]
    return [each() for each in late + early]
def case_keywords_for_an_inner_function():
    def walk(depth, path=(), *, step=1, log=LOG):
        log.append(path)
        return walk(step=noted(2), depth=noted(depth - step), path=(*path, depth)) if depth > 0 else path
    return walk(4), walk(1, log=[])
def case_inner_functions_call_each_other():
    def even(n):
        return n == 0 or odd(n - 1)
    def odd(n):
        return n != 0 and even(n - 1)
    return even(10), odd(10)
def case_scopes_of_comprehensions():
    x = [1, 2]
    return [x for x in x], [[x for x in range(x)] for x in x], x, [last := y for y in x], last
def case_globals():
    global COUNT, FRESH
    COUNT += 1
    FRESH = [COUNT]
def case_generators_are_lazy():
    numbers = evens(20)
    noted("made")
    return next(numbers), 4 in numbers, list(numbers), next(numbers, "end"), list(numbers)
def case_a_generator_expression_sees_later_values():
    items, factor = [1, 2], 1
    products = (item * factor for item in items)
    items, factor = [], 10
    return list(products)
def case_searches_stop_early():
    return any(noted(x) for x in (0, 2, 3)), all(noted(x) for x in (1, 0, 3)), next((x for x in ()), None)
def case_one_iterator_shared():
    numbers = iter(range(7))
    triples = zip(numbers, numbers, "a")
    return list(triples), list(triples), list(numbers)
def case_names_that_kernels_use_too():
    return awkward(Box(), Box(), push=2), awkward(Box())
def case_variables_that_only_unsupported_code_assigns():
    return unfinished(False)
def case_a_deleted_variable():
    "`items` has no value yet"
    items = [1]
    del items
    return items
def case_a_global_that_a_handler_unbinds():
    "is deleted"
    global COUNT
    try:
        halved(0)
    except ZeroDivisionError as COUNT:
        pass
def case_a_variable_with_the_name_of_an_error():
    IndexError = "mine"
    try:
        return [][0]
    except LookupError:
        return IndexError
def case_counting_beyond_a_word():
    "too large"
    return [at for at, _ in enumerate("ab", 2**63 - 1)]
def case_map_goes_on_after_an_error():
    "after it has raised"
    halves = map(halved, [0, 5])
    try:
        next(halves)
    except ZeroDivisionError:
        return next(halves, "end")
def case_a_stop_inside_a_generator_expression():
    "a generator raises StopIteration"
    try:
        return sum(next(each) for each in [iter(())])
    except StopIteration:
        return "caught"
def case_too_many_arguments():
    "arguments that it does not take"
    return TICK(1, 2)
def case_a_closure_outlives_the_call():
    "outlives the call"
    return counter(1)
""")
