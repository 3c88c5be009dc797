"""Seeded random programs that build and change graphs of objects, compiled as heap kernels.

A program is a random sequence of random functions, each of which hands objects on to the next. Compiling takes far
longer than running, so neighbouring seeds draw from the functions of one module, which has one kernel.
"""

import contextlib
import functools
import gc
import inspect
import io
import random
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque

from harness import load
from heaps import HEADER, compiled

PROGRAMS_IN_A_KERNEL = 250
INPUTS = "a, b, xs, table, queue"
NODE_FIELDS = ("left", "right", "items", "links", "value")
LATE_FIELDS = ("mark", "note")

FIXED = """\
class Pair(NamedTuple):
    node: object
    rest: object = None


@dataclass(frozen=True)
class Key:
    name: str
    number: int


class Side(enum.Enum):
    LEFT = 0
    RIGHT = 1


def churn(count):
    for step in range(count):
        waste = [step, (step, {step: Plain(None, None, [step] * 40, {}, step)})]


def chain(node, count):
    for _ in range(count):
        node = Slotted(node, None, [], {}, count)
    return node


def nodes_in(items):
    return [each for each in items if isinstance(each, (Plain, Slotted, Record))]


def reached(node, found):
    if node is not None and node not in found:
        found[node] = len(found)
        reached(node.left, found)
        reached(node.right, found)
    return found


def picked(items, at):
    return items[at % len(items)] if items else None


def program(steps, a, b, xs, table, queue):
    kept = []
    for step in steps:
        made, a, b, xs, table, queue = step(a, b, xs, table, queue)
        kept += made
    return kept


ROOT = LAST = SHELF = CROWD = None
"""

EXPRESSIONS = {
    "node": [
        "{new}", "{new}", "({node}.left or {node})", "({node}.right or {node})", "copy.copy({node})", "{pair}.node",
        "(picked(nodes_in({list}), {int}) or {node})", "{node}.step({int})", "chain({node}, {int} % 4)",
        "descend({node}, {node}, {int} % 4)", "({node} if {test} else {node})",
        "random.choice([{node}, {node}])", "(lambda: {node})()",
    ],
    "maybe": ["{node}", "{node}", "None", "{node}.left", "{node}.right"],
    "list": [
        "{node}.items", "{node}.items", "[{any}, {any}]", "[]", "{list}[{int}:]", "{list}[::-1]", "({list} + {list})",
        "list({dict}.values())", "list({dict})", "list({queue})", "[*{pair}, {any}]", "({list}[:2] * 2)",
        "[each.value for each in nodes_in({list})]", "list({node}.walk(2))", "list(zip({list}, {list}))",
        "list({dict}.items())", "list({set})",
    ],
    "dict": [
        "{node}.links", "{node}.links", "{{{key}: {any}}}", "{{}}", "{dict}.copy()", "{{**{dict}, {key}: {any}}}",
        "dict(enumerate({list}))", "reached({node}, {{}})", "dict.fromkeys(nodes_in({list}), {any})",
        "defaultdict(list)", "OrderedDict({dict})",
    ],
    "set": [
        "{node}.near", "{node}.near", "set()", "{{{member}, {member}}}", "({set} | {set})", "({set} - {set})",
        "{set}.copy()",
    ],
    "member": ["{int}", "{text}", "({int}, {text})", "Key({text}, {int})", "frozenset({set})"],
    "queue": ["deque({list})", "deque({list}, 3)"],
    "pair": ["Pair({node}, {any})", "Pair({node})", "Pair(rest={list}, node={node})"],
    "key": ["{int}", "{text}", "{node}", "({int}, {node})", "Key({text}, {int})", "Side.LEFT", "None", "True", "1.0"],
    "int": ["len({list})", "len({dict})", "random.randrange(4)", "{node}.size(3)", "({int} + 1)"],
    "text": ["('k' + str({int}))"],
    "any": [
        "{node}", "{node}", "{list}", "{dict}", "{set}", "{queue}", "{pair}", "{key}", "{test}", "({any}, {any})",
        "{held}", "{held}", "{held}", "{held}", "{held}", "({int} / 4)", "({int} << 70)",
    ],
    "held": [
        "{node}.value", "picked({list}, {int})", "{dict}.get({key})", "{pair}.rest", "getattr({node}, 'mark', None)",
        "{node}.shared", "LAST",
    ],
    "test": [
        "({node} is {maybe})", "({held} is {node})", "({list} is {held})", "({held} is not {dict})", "({held} is None)",
        "({key} in {dict})", "({key} in {set})", "({node} in CROWD)", "({node} in {list})", "({int} < {int})",
        "isinstance({any}, (Plain, list))", "isinstance({any}, tuple)", "hasattr({node}, 'note')", "(not {any})",
        "(type({node}) is Plain)",
    ],
}  # fmt: skip

CONSTANTS = {
    "int": ["0", "1", "2", "-1", "3"], "text": ["'k0'", "'k1'", "'x'"], "key": ["0", "1", "'k0'", "'x'"],
    "maybe": ["None"], "any": ["None", "7", "-0.0", "'word'", "LAST", "LAST"], "node": ["ROOT"],
    "member": ["0", "8", "'k0'"], "list": ["SHELF"],
}  # fmt: skip

STATEMENTS = [
    "{node}.left = {maybe}", "{node}.right = {maybe}", "{node}.value = {any}", "{node}.value = {any}",
    "{node}.items = {list}", "{node}.links = {dict}", "{node}.mark = {any}", "{node}.note = {any}",
    "{node}.left, {node}.right = {maybe}, {maybe}", "{node}.items += {list}", "{node}.turn()",
    "{list}.append({any})", "{list}.append({any})", "{list}.insert({int}, {any})", "{list}.extend({list})",
    "{list}.reverse()", "{list}[{int}:{int}] = {list}", "del {list}[:1]", "{list}.clear()", "random.shuffle({list})",
    "{dict}[{key}] = {any}", "{dict}[{key}] = {any}", "{dict}.pop({key}, None)", "{dict}.setdefault({key}, {any})",
    "{dict}.update({dict})", "{dict}.clear()",
    "{set}.add({member})", "{set}.discard({member})", "{node}.near |= {set}", "{node}.near = {set}",
    "CROWD.add({node})", "CROWD.discard({node})",
    "{queue}.append({any})", "{queue}.appendleft({any})", "{queue}.rotate({int})",
    "ROOT = {node}", "LAST = {any}", "SHELF = {list}", "Plain.shared = {list}", "print({key} in {dict}, {int})",
    "churn(1500)", "descend({node}, {node}, 3)", "LAST = copy.deepcopy({any})",
]  # fmt: skip

MAY_RAISE = [
    "LAST = {list}.pop()", "LAST = {list}.pop(0)", "{list}[{int}] = {any}", "del {dict}[{key}]", "LAST = {dict}[{key}]",
    "LAST = {queue}.popleft()", "LAST = {set}.pop()",
    "LAST = {dict}.popitem()", "{list}.remove({node})", "LAST, {node}.value = {list}",
]  # fmt: skip


class Writer:
    """Every expression has a kind, so that few programs raise."""

    def __init__(self, draw, **variables):
        self.draw, self.variables, self.count = draw, defaultdict(list, variables), 0
        self.depth, self.may_recurse = 0, True

    def __getitem__(self, kind):
        if kind == "new":
            return self.filled(self.draw.choice(["Plain", "Slotted", "Record", "Derived"]) + "({maybe}, {maybe}, ") + (
                self.filled("{list}, {dict}, {any})")
            )
        named = self.variables[kind] * 3 + CONSTANTS.get(kind, [])
        if named and self.draw.random() < 0.25 + 0.4 * self.depth:
            return self.draw.choice(named)
        return self.filled(self.chosen(EXPRESSIONS[kind]))

    def chosen(self, forms):
        return self.draw.choice([form for form in forms if self.may_recurse or not re.search("descend|deepcopy", form)])

    def filled(self, form):
        self.depth += 1
        text = form.format_map(self)
        self.depth -= 1
        return text

    def declared(self, kind):
        self.count += 1
        self.variables[kind] = [*self.variables[kind], name := f"{kind}_{self.count}"]
        return name

    def block(self, count, nesting=0):
        outer = dict(self.variables)
        lines = [line for _ in range(count) for line in self.statement(nesting)]
        if nesting:
            self.variables = defaultdict(list, outer)
        return [f"    {line}" for line in lines]

    def statement(self, nesting):
        chance = self.draw.random() + 0.2 * (nesting > 0)
        if chance < 0.08:
            return [f"if {self['test']}:", *self.block(1, nesting + 1), "else:", *self.block(1, nesting + 1)]
        if chance < 0.2:
            kind, form = self.draw.choice([("any", "{list}[:4]"), ("node", "nodes_in({list})[:4]")])
            items, outer = self.filled(form), self.variables[kind]
            lines = [f"for {self.declared(kind)} in {items}:", *self.block(2, nesting + 1)]
            self.variables[kind] = outer
            return lines
        if chance < 0.3:
            attempt = form_of(self, MAY_RAISE)
            return ["try:", f"    {attempt}", "except (LookupError, ValueError):", *self.block(1, nesting + 1)]
        if chance < 0.5:
            kind = self.draw.choice(["node", "node", "list", "dict", "pair", "any"])
            value = self.filled(self.chosen(EXPRESSIONS[kind]))
            return [f"{self.declared(kind)} = {value}"]
        return [form_of(self, STATEMENTS)]


def form_of(writer, forms):
    return writer.chosen(forms).format_map(writer)


def node_classes(draw):
    """They have the same fields, in different places."""

    def initialiser():
        stores = [f"        self.{name} = {name}" for name in draw.sample(NODE_FIELDS, len(NODE_FIELDS))]
        stores.insert(draw.randrange(len(stores)), "        self.near = set()")
        return "\n".join([f"    def __init__(self, {', '.join(NODE_FIELDS)}):", *stores])

    first, second = draw.sample(["left", "right"], 2)
    fields = "".join(f"    {name}: object\n" for name in NODE_FIELDS)
    slots = [*NODE_FIELDS, *LATE_FIELDS, "near"]
    return f"""\
class Node:
    __slots__ = ()
    shared = []

    def step(self, count):
        return self.{first}.step(count - 1) if 0 < count < 9 and self.{first} else self

    def size(self, depth):
        return 1 + sum(each.size(depth - 1) for each in (self.left, self.right) if each and depth)

    def walk(self, depth):
        yield self.value
        if depth and self.{second} is not None:
            yield from self.{second}.walk(depth - 1)

    def turn(self):
        self.left, self.right = self.right, self.left


class Plain(Node):
    shared = []

{initialiser()}


class Derived(Plain):
    def turn(self):
        super().turn()
        self.{draw.choice(LATE_FIELDS)} = self.{first}


class Slotted(Node):
    __slots__ = {tuple(draw.sample(slots, len(slots)))}

{initialiser()}


@dataclass(eq=False)
class Record(Node):
{fields}    near: set = field(default_factory=set)"""


GLOBALS = "    global ROOT, LAST, SHELF"


def descent(draw):
    writer = Writer(draw, node=["node", "other"], int=["depth"], dict=["node.links"], list=["other.items"])
    writer.may_recurse = False
    lines = ["def descend(node, other, depth):", GLOBALS, "    if not depth:", "        return node", *writer.block(2)]
    return "\n".join([*lines, writer.filled("    return descend({node}, {node}, depth - 1)")])


def step_function(draw, name):
    writer = Writer(draw, node=["a", "b"], list=["xs"], dict=["table"], queue=["queue"])
    body = writer.block(draw.randint(3, 5))
    kept = [each for names in writer.variables.values() for each in names if "_" in each and draw.random() < 0.7]
    passed = [draw.choice(writer.variables[kind]) for kind in ("node", "node", "list", "dict", "queue")]
    return "\n".join([f"def {name}({INPUTS}):", GLOBALS, *body, f"    return [{', '.join(kept)}], {', '.join(passed)}"])


def world(module, seed):
    """Sets the globals. Gives every object that it has made, and a program's arguments."""
    draw = random.Random(f"world {seed}")
    classes = [module.Plain, module.Slotted, module.Record, module.Derived]
    nodes = [draw.choice(classes)(None, None, None, None, None) for _ in range(draw.randint(2, 6))]
    lists, queues = [[] for _ in range(4)], [deque(), deque(maxlen=3)]
    tables = [draw.choice([dict, dict, dict, OrderedDict, Counter, lambda: defaultdict(list)])() for _ in range(3)]
    sets = [set(draw.sample([0, 1, 8, 16, "k0", "x", module.Key("k0", 1)], draw.randrange(7))) for _ in range(3)]
    keys = [0, 1, 2, "k0", "k1", None, module.Side.LEFT, module.Key("k0", 1), (1, nodes[0]), *nodes]
    things = [*keys, *nodes, *lists, *queues, *tables, *sets, 0.5, False, 2**80]
    things += [module.Pair(draw.choice(nodes), draw.choice(things)), tuple(draw.sample(things, 2))]
    for node in nodes:
        node.left, node.right = draw.choices([None, *nodes], k=2)
        node.items, node.links, node.value = draw.choice(lists), draw.choice(tables), draw.choice(things)
        node.near = draw.choice(sets)
        for name in draw.sample(LATE_FIELDS, draw.randrange(3)):
            setattr(node, name, draw.choice(things))
    for items in (*lists, *queues):
        items.extend(draw.choices(things, k=draw.randrange(5)))
    for table in tables:
        for key in draw.sample(keys, draw.randrange(5)):
            table[key] = draw.choice(things)
    module.ROOT, module.LAST, module.SHELF = draw.choice(nodes), draw.choice(things), draw.choice(lists)
    module.Node.shared, module.Plain.shared = draw.choices(lists, k=2)
    module.CROWD = set(draw.sample(nodes, 2))
    random.seed(seed)
    return things, (*draw.choices(nodes, k=2), draw.choice(lists), draw.choice(tables), draw.choice(queues))


def drawing(roots):
    """A line for each object that can be reached, with objects numbered as they are met."""
    met, numbers, lines = [roots], {id(roots): 0}, []

    def named(thing):
        if thing is None or type(thing) in (bool, int, float, str, type) or type(thing).__name__ == "Side":
            return repr(thing)
        if id(thing) not in numbers:
            numbers[id(thing)] = len(met)
            met.append(thing)
        return f"#{numbers[id(thing)]}"

    for number, thing in enumerate(met):
        if isinstance(thing, dict):
            assert all(key in thing for key in thing), "a dict cannot find its own key"
            parts = [f"{named(key)}: {named(value)}" for key, value in thing.items()]
        elif isinstance(thing, list | tuple | deque | set | frozenset):
            assert isinstance(thing, list | tuple | deque) or all(item in thing for item in thing), "a set has lost one"
            parts = list(map(named, thing))
        else:
            names = getattr(thing, "__dict__", None) or [name for name in thing.__slots__ if hasattr(thing, name)]
            parts = [f"{name}={named(getattr(thing, name))}" for name in names]
        option = getattr(thing, "maxlen", None) or getattr(thing, "default_factory", "")
        lines.append(f"#{number} {type(thing).__name__}({', '.join(parts)}) {option}")
    return lines, met


def aftermath(module, seed, call):
    """The error, if any, and all that the call leaves behind in a new world. That includes reference counts."""
    with contextlib.ExitStack() as stack:
        gc.disable()  # so that all the garbage is still young at the end
        stack.callback(gc.enable)
        things, args = world(module, seed)
        error = result = None
        printed = stack.enter_context(contextlib.redirect_stdout(io.StringIO()))
        try:
            result = call(*args)
        except Exception as raised:
            error = raised.with_traceback(None)
        lines, met = drawing([things, module.ROOT, module.LAST, module.SHELF, module.Plain.shared, result])
        crowd = [len(module.CROWD), *(thing in module.CROWD for thing in met if isinstance(thing, module.Node))]
        gc.collect(0)
    counts = [sys.getrefcount(thing) for thing in met if not isinstance(thing, tuple)]
    return error, [*lines, repr(printed.getvalue()), f"draws {random.random()}", f"CROWD {crowd}", f"counts {counts}"]


def steps_of(module, seed):
    draw = random.Random(seed)
    return draw.choices([thing for name, thing in vars(module).items() if name[:5] == "step_"], k=draw.randint(1, 5))


@functools.lru_cache(1)
def module_and_kernel(number):
    draw = random.Random(f"module {number}")
    steps = [step_function(draw, f"step_{at}") for at in range(10 + 10 * (number % 4))]
    module = load("\n\n\n".join([FIXED, node_classes(draw), descent(draw), *steps]), HEADER)
    seeds = range(number * PROGRAMS_IN_A_KERNEL, (number + 1) * PROGRAMS_IN_A_KERNEL)
    calls = [functools.partial(lambda seed: (steps_of(module, seed), *world(module, seed)[1]), seed) for seed in seeds]
    return module, compiled(module.program, *calls).kernel


def graph_outcome(seed):
    """Both kernels get the world that the bets are from, and the one that bets gets another too."""
    module, kernel = module_and_kernel(seed // PROGRAMS_IN_A_KERNEL)
    steps, reasons = steps_of(module, seed), []
    for scene, is_recording in ((seed, True), (seed, False), (f"{seed} again", False)):
        error, got = aftermath(module, scene, functools.partial(run, kernel, is_recording, vars(module), steps))
        if error and type(error).__name__ not in ("Fallback", "LostBet"):
            raise error
        raised, wanted = aftermath(
            module, scene, (lambda *_: None) if error else functools.partial(module.program, steps)
        )
        unlike = (f"{one}\nbecame\n{other}" for one, other in zip(wanted, got, strict=False) if one != other)
        if problem := raised or next(unlike, ""):
            source = "".join(map(inspect.getsource, [module.descend, *steps]))
            raise AssertionError(
                f"in world {scene!r}, {'recording' if is_recording else 'betting'}: {problem}\n{source}"
            )
        reasons.append(error and (str(error).split(": ", 1)[-1] or "a bet is lost"))
    return f"gave up: {reasons[0] or reasons[1]}" if any(reasons[:2]) else "same"


def run(kernel, is_recording, namespace, *inputs):
    return kernel.run(namespace, inputs, is_recording)[0]
