"""The user's classes in heap kernels."""

from heaps import table_of

test_classes = table_of("""
import argparse, types

class Shape:
    made, cache, hook = 0, None, None
    class Units:
        length = "m"
    def __init__(self, side=1, *, tags=None):
        Shape.made += 1
        self.__side, self.tags = side, tags
    @property
    def side(self):
        return self.__side
    @side.setter
    def side(self, side):
        self.__side = max(side, 0)
    @functools.cached_property
    def outline(self):
        Shape.made += 10
        return [self.side] * 4
    @classmethod
    def unit(cls):
        return cls(1)
    @staticmethod
    def marked(shape):
        shape.mark = 1
        return shape
    def area(self):
        return self.side**2

class Cube(Shape):
    def __init__(self, side):
        super().__init__(side, tags=[])
    def area(self):
        return 6 * super().area()

class Vector:
    __slots__ = ("x", "spare")
    def __init__(self, x):
        self.x = x
    def __add__(self, other):
        return Vector(self.x + other.x) if isinstance(other, Vector) else NotImplemented
    def __radd__(self, other):
        return Vector(self.x + other)
    def __imul__(self, factor):
        self.x *= factor
        return self
    def __eq__(self, other):
        return self.x == other.x if isinstance(other, Vector) else NotImplemented
    def __float__(self):
        return self.x / 2
    __hash__ = object.__hash__
    def __bool__(self):
        return self.x != 0
    def __call__(self, y):
        return self.x * y
    def __repr__(self):
        return f"<{self.x}>"

class Countdown:
    def __init__(self):
        self.starts = 0
    def __iter__(self):
        self.left, self.starts = 3, self.starts + 1
        return self
    def __next__(self):
        if not self.left:
            raise StopIteration
        self.left -= 1
        return self.left

class Squares:
    def __len__(self):
        return 3
    def __getitem__(self, at):
        return [0, 1, 4][at] if isinstance(at, int) else at

@functools.total_ordering
class Job:
    def __init__(self, cost, name):
        self.cost, self.name = cost, name
    def __lt__(self, other):
        "The cheaper."
        return self.cost < other.cost

@dataclass(order=True)
class Entry:
    name: str
    operator: int = 2
    parts: list = field(default_factory=list, compare=False)
    def __post_init__(self):
        self.parts.append(self.name)

@dataclass(frozen=True, slots=True)
class Frozen:
    value: object

class Point(NamedTuple):
    x: int
    y: int = 0
    def __lt__(self, other):
        return self.y < other.y

class Colour(enum.Enum):
    RED = 1
    GREEN = 2

SHAPE, JOBS = Cube(2), [Job(cost, at) for at, cost in enumerate([1, 1, 0, 1, 0, 1, 1])]

OPTIONS = argparse.Namespace(size=3, inner=types.SimpleNamespace(rate=0.5))

def case_namespaces():
    OPTIONS.inner.rate *= OPTIONS.size
    return OPTIONS.inner.rate, hasattr(OPTIONS, "rate"), OPTIONS.inner
def case_the_identities_of_taken_objects():
    return id(SHAPE), {id(job): job.cost for job in JOBS}
def case_the_identity_of_a_new_object():
    "`id` is asked"
    return id(Shape())
def case_inheritance():
    return [(shape.area(), type(shape).__name__, isinstance(shape, Cube)) for shape in (Shape.unit(), Cube.unit())]
def case_properties():
    SHAPE.side -= 5
    return SHAPE.side, SHAPE.outline is SHAPE.outline
def case_data_of_the_class_and_of_the_object():
    SHAPE.made += 100
    Shape.cache = Shape.marked(Shape())
    return SHAPE.made, Shape().made, SHAPE.cache, type(SHAPE).cache, SHAPE.__class__.made, Cube.Units.length
def case_a_field_hides_a_method():
    other = Cube(1)
    other.area = SHAPE.area
    return other.area(), SHAPE.area == SHAPE.area, other.area == Cube(1).area
def case_attributes_by_name():
    found = hasattr(3, "tags")
    return found, hasattr(SHAPE, "area"), getattr(SHAPE, "mark", 5), hasattr(Vector(1), "spare"), getattr(None, "tags", 3)
def case_operators():
    total = same = sum([Vector(1), Vector(2)])
    total *= 2
    total += Vector(1)
    return total, same, total(3), float(total), Vector(7) in {total: 1}, bool(Vector(0)), f"{total} {[same]}"
def case_equality_that_declines():
    return Vector(1) == 1, Vector(1) != None, Vector(1) != Vector(1), Vector(2) in [1, Vector(2)]
def case_an_iterator_is_asked_for_once():
    counter = Countdown()
    return list(map(abs, counter)), [*enumerate(counter, start=1)], [*zip(counter)], counter.starts
def case_a_sequence_by_its_items():
    return list(Squares()), 4 in Squares(), list(reversed(Squares()))
def case_an_order_from_one_method():
    a, b = JOBS[1:3]
    return a > b, a <= b, a >= a, sorted(JOBS), max(JOBS), heapq.nsmallest(1, JOBS), heapq.nlargest(9, JOBS)
def case_dataclasses():
    entries = [Entry("b"), Entry("a", operator=5), Entry("a", 1, ["x"])]
    return sorted(entries), heapq.nsmallest(2, entries), entries[0] == Entry("b", 2, [0]), repr(entries[2])
def case_dataclasses_replaced():
    return dataclasses.replace(Entry("a"), operator=7), dataclasses.replace(Frozen(1)), {Frozen(1): 2}[Frozen(1.0)]
def case_named_tuples():
    x, y = point = Point(1, y=2)
    return x, point[-1], point + (3,), point == (1, 2), point.index(2), str(point), point._replace(x=5), len(point)
def case_a_named_tuple_that_defines_one_comparison():
    a, b = Point(1, 2), Point(2, 1)
    return a < b, a > b, max(a, b), min(a, b), (0, 5) < a
def case_enumerations():
    return Colour(2), Colour.RED.name, [each.value for each in Colour], Colour.RED == 1, f"{Colour.RED}"
def case_unions_and_functions_in_isinstance():
    things = [1, None, SHAPE, len, SHAPE.area, lambda: 0, Vector(1)]
    return [(isinstance(each, int | Shape | None), callable(each)) for each in things]
def case_copies():
    shape = Shape(tags=[SHAPE, SHAPE, Frozen([1]), Point([2])])
    return shape, copy.copy(shape), copy.deepcopy(shape)
def case_ties_among_the_smallest():
    "may not be consistent"
    return heapq.nsmallest(4, JOBS)
def case_ties_inside_sorted_tuples():
    "may not be consistent"
    return sorted([(JOBS[0], 2), (JOBS[1], 0), (JOBS[0], 1)])
def case_a_value_in_an_enumeration():
    "differs between releases"
    return 1 in Colour
def case_a_static_method_compared():
    "a static method or a class method"
    return SHAPE.marked == Shape().marked
def case_slices_compared():
    "cannot be compared"
    return Squares()[1:2] == Squares()[1:2]
def case_a_function_put_in_a_class():
    "a function is assigned to a class"
    Shape.hook = lambda *arguments: len(arguments)
    return SHAPE.hook()
def case_a_frozen_field_assigned():
    "cannot be assigned"
    Frozen(1).value = 2
def case_a_missing_attribute():
    "has no `spare` yet"
    return Vector(1).spare
""")
