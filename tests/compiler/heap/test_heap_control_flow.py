"""Loops, handlers and patterns in heap kernels. This kernel bets, and so inlines what the others call."""

from heaps import table_of

test_control_flow = table_of(
    """
LOG = []

@dataclass
class Add:
    left: object
    right: object

class Span(NamedTuple):
    low: int
    high: int

class Solved(Exception):
    pass

class Stuck(ValueError):
    pass

class Loud(Exception):
    def __init__(self):
        LOG.append("made")

def searched(number):
    if number == 0:
        raise Solved(LOG.append("found"))
    if number == 1:
        raise Stuck
    if number == 2:
        raise NotImplementedError("later")
    return checked(number)

def checked(number):
    assert number != 1, f"{LOG.append('message')}"
    if number == 2:
        raise KeyError(f"no {number}")
    if number == 3:
        raise ValueError
    return [0][number // 5] / number

def undone(how):
    for step in range(2):
        try:
            LOG.append("in")
            if how == "return":
                return LOG.pop()
            if how == "break":
                break
            for _ in range(2):
                break
            if how == "continue":
                continue
            checked(how)
        except ValueError:
            return len(LOG)
        else:
            LOG.append("else")
        finally:
            LOG.append(step)

def dropped():
    try:
        yield 1
    except:
        LOG.append("dropped")

def kind_of(subject):
    match subject:
        case None | True:
            return "constant"
        case 0 | "zero":
            return "zero"
        case int(n) | float(n) if n < 0:
            return "negative", n
        case Span(low, high=5):
            return "span", low
        case Add(Add() as inner, right) | Add(right, [inner]):
            return inner, right
        case []:
            return "empty"
        case [first, *middle, (a, b)]:
            return first, middle, a, b
        case (first, *_):
            return "starts", first
        case {"kind": kind, 1: _}:
            return kind
        case str():
            return "text"

def case_a_tuple_as_a_test():
    first = 0
    return not (first, None), 1 if (first,) else 2
def case_else_of_loops():
    for limit in range(4):
        at = 0
        while at < limit:
            at += 1
            if at == 2:
                break
        else:
            LOG.append(limit)
            continue
        for _ in ():
            pass
        else:
            break
    return limit, at
def case_the_variable_of_a_loop():
    for at in range(3):
        at += 10
    for at in range(0):
        pass
    for LOG[:], (a, b) in [("xy", (1, 2))]:
        pass
    return at, a, b
def case_handlers():
    for number in range(6):
        try:
            try:
                LOG.append(checked(number))
            except (TypeError, ArithmeticError):
                LOG.append("arithmetic")
            except KeyError as error:
                LOG.append(checked(3))
            else:
                LOG.append(checked(5))
        except LookupError:
            LOG.append("look-up")
        except Exception:
            LOG.append("other")
def case_errors_of_other_classes():
    for number in range(5):
        try:
            try:
                max([number], key=searched)
            except Stuck:
                LOG.append("stuck")
            except ValueError:
                LOG.append("value")
        except (Solved, RuntimeError):
            LOG.append(number)
def case_an_error_whose_making_does_something():
    "it raises an error"
    try:
        raise Loud
    except Loud:
        pass
def case_an_error_of_yours_in_a_sort():
    "a sort fails midway"
    try:
        [0, 1].sort(key=searched)
    except Solved:
        pass
def case_finally():
    return [undone(how) for how in ("return", "break", "continue", 3, 4)]
def case_patterns():
    subjects = [None, 1, True, 0.0, -2, -0.5, Span(1, 5), Span(1, 6), Add(Add(1, 2), 3), Add(4, [5]), Add(1, 2), ()]
    subjects += [[1, 2, "ab"], (1, [2, 3]), deque([1, 2, 3, (4, 5)]), range(3), "zero", "ab", {"kind": 1}]
    return [kind_of(each) for each in [*subjects, {1: 2, "kind": 3}, defaultdict(int)]]
def case_a_failed_guard_keeps_its_captures():
    match [1, 2]:
        case [a, b] if a > b:
            return "never"
    return a, b
def case_a_named_tuple_is_searched_where_it_is_made():
    return [(Span(0, at) if at else Span(1, 0)).index(at) for at in range(3)]
def case_printed_in_order():
    for at in range(3):
        print(at, [at / 2, "x"], None, sep="|", end=";")
    print("\\u2192".join(str(at) for at in range(3)))
def case_an_error_passes_a_finally():
    "an error passes a `finally`"
    try:
        undone(2)
    except KeyError:
        pass
def case_a_handler_that_reads_its_error():
    "a handler looks at its error"
    try:
        checked(2)
    except KeyError as error:
        return error.args
def case_a_handler_that_sees_a_generator_dropped():
    "its `yield` is not supported"
    return next(dropped())
def case_nothing_is_printed_before_giving_up():
    "it raises an error"
    print("once")
    raise OSError("stop")
""",
    bets=True,
)
