"""Spells out the words that say how a kernel's loops should run. As plain Python, none of them changes a result.

The names that it brings in start with an underscore, as no other in a kernel does, or are the support code's.
"""

import ast
import copy
import itertools
import re
import textwrap
from collections import Counter, defaultdict

LOOP_WORDS = frozenset({"among_threads", "count_work", "independent", "poll", "polled", "reused_array", "tuned_for"})
"""Those whose long form calls the support code."""

IN_STRIPS = """\
_next{n}, _stop{n} = _int64({start}), {stop}
while _next{n} {before} _stop{n}:
    _end{n} = _next{n} + {nearer}(_stop{n} - _next{n}, ({share} * POLL_WORK // ({work}) + 1) * {step})
{loop}
    _budget = spend_work(_budget, (_end{n} - _next{n}) // {step} * ({work}), POLLING)
    _next{n} = _end{n}"""

BETWEEN_WRAPS = """\
_low{n}, _last{n} = _int64({start}), {stop}
while _low{n} < _last{n}:
    _high{n} = _last{n}
{wraps}
    for {counter} in range(_low{n}, _high{n}):
{body}
    _low{n} = _high{n}"""

NEXT_WRAP = """\
_wrapped = wrap_index({index}, {extent})
{shift} = _wrapped - ({index})
_high{n} = min(_high{n}, _low{n} + (({extent} - _wrapped - 1) // {slope} + 1 if 0 <= _wrapped < {extent} else 1))"""

LOOP_PART = """\
def {part}(_first, _end{shared}):
    arguments_do_not_overlap()
    _unit = hidden_one(){sizes}
{loop}"""


def added_in_turn(terms: list[ast.expr]) -> ast.expr:
    """What `sum` of a tuple stands for."""
    total: ast.expr = ast.Constant(0.0)
    for term in terms:
        total = ast.BinOp(total, ast.Add(), term)
    return total


def names_read(*nodes: ast.AST) -> set[str]:
    inside = [each for node in nodes for each in ast.walk(node)]
    updated = [each.target for each in inside if isinstance(each, ast.AugAssign)]
    names = (each for each in inside if isinstance(each, ast.Name))
    return {name.id for name in names if not isinstance(getattr(name, "ctx", None), ast.Store) or name in updated}


def times_stored(*nodes: ast.AST) -> Counter[str]:
    names = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))
    return Counter(name.id for name in names if isinstance(name.ctx, ast.Store))


def names_stored(*nodes: ast.AST) -> set[str]:
    return set(times_stored(*nodes))


def names_needed(block: list[ast.stmt], later: set[str], after_break: set[str]) -> set[str]:
    """Those that may be read before they are assigned."""
    for node in reversed(block):
        match node:
            case ast.Break():
                later = after_break
            case ast.Raise():
                later = set()
            case ast.If(test, body, otherwise):
                later = names_read(test).union(*(names_needed(arm, later, after_break) for arm in (body, otherwise)))
            case ast.For(counter, trips, body):
                later = later | names_read(trips) | (names_needed(body, later, later) - names_stored(counter))
            case ast.While(ast.Constant(), body):
                later = names_needed(body, set(), later)
            case ast.While(test, body):
                later = later | names_read(test) | names_needed(body, later, later)
            case _:
                later = (later - names_stored(node)) | names_read(node)
    return later


def one_level_in(text: str, levels: int = 1) -> str:
    return textwrap.indent(text, "    " * levels)


class LoopSpeller:
    def __init__(self, definition: ast.FunctionDef) -> None:
        self.definition, self.numbers = definition, itertools.count(1)
        self.stored = times_stored(definition) + Counter(each.arg for each in definition.args.args)
        steps = (node for node in definition.body if isinstance(node, ast.Assign))
        shapes = (step for step in steps if re.fullmatch(r"\w+\.shape(\[\d+\])?", ast.unparse(step.value)))
        self.extents = {name for name in names_stored(*shapes) if self.stored[name] == 1}
        self.parts: list[str] = []
        self.set_up: list[str] = []

    def source(self) -> str:
        body = self.block(self.definition.body)
        budget = ["_budget = _int64(POLL_WORK)"] * ("_budget" in names_read(ast.parse(body)))
        head = f"def {self.definition.name}({ast.unparse(self.definition.args)}):"
        return "\n".join([*self.parts, head, *map(one_level_in, [*budget, *self.set_up, body])])

    def block(self, block: list[ast.stmt]) -> str:
        for position, node in enumerate(block):
            match node:
                case ast.Expr(ast.Call(ast.Name("tuned_for")) as call):
                    rest = block[position + 1 :]
                    test = ast.BoolOp(ast.And(), call.args) if call.args[1:] else call.args[0]
                    return self.block([*block[:position], ast.If(test, tuned_copy(rest, call), rest)])
        return "\n".join(map(self.statement, block))

    def statement(self, node: ast.stmt) -> str:
        match node:
            case ast.Expr(ast.Call(ast.Name("poll"), [work])):
                return f"_budget = spend_work(_budget, {ast.unparse(work)}, POLLING)"
            case ast.Expr(ast.Call(ast.Name("count_work"), [work])):
                return f"_budget -= {ast.unparse(work)}"
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name("reused_array")) as call):
                return self.reused(name, call)
            case ast.If(test, body, otherwise):
                tail = f"\nelse:\n{one_level_in(self.block(otherwise))}" if otherwise else ""
                return f"if {ast.unparse(test)}:\n{one_level_in(self.block(body))}{tail}"
            case ast.While(test, body):
                return f"while {ast.unparse(test)}:\n{one_level_in(self.block(body))}"
            case ast.For(ast.Name(counter), trips, body):
                words: dict[str, list[str]] = {}
                while "range" not in words:
                    assert isinstance(trips, ast.Call)
                    given = [*trips.args, *(keyword.value for keyword in trips.keywords)]
                    words[ast.unparse(trips.func)], trips = list(map(ast.unparse, given)), given[0]
                limits = ["0"] * (len(words["range"]) == 1) + words["range"]
                return self.loop(counter, limits, words, body)
        return ast.unparse(node)

    def loop(self, counter: str, limits: list[str], words: dict[str, list[str]], body: list[ast.stmt]) -> str:
        """`words` has the arguments of each word around the `range`. They are spelled out from the outside in."""
        (start, stop, step), n = [*limits, "1"][:3], next(self.numbers)
        threads = words["among_threads"][1] if "among_threads" in words else ""
        is_apart = bool(threads) or "independent" in words
        if given := words.pop("polled", None):
            inside = {ast.unparse(each.func) for node in body for each in ast.walk(node) if isinstance(each, ast.Call)}
            if inside & {"count_work", "poll", "polled"} or leaves_early(body):
                text = self.loop(counter, limits, words, [*body, *ast.parse(f"poll({given[1]})").body])
                # A part counts on a copy of the budget.
                return f"{text}\n_budget = spend_work(_budget, POLL_WORK // 4, POLLING)" if is_apart else text
            loop = one_level_in(self.loop(counter, [f"_next{n}", f"_end{n}", *limits[2:]], words, body))
            before, nearer = ("<", "min") if int(step) > 0 else (">", "max")
            share = f"4 * ({threads or 1})" if is_apart else 1
            known = {"start": start, "stop": stop, "step": step, "work": given[1], "share": share}
            return IN_STRIPS.format(n=n, before=before, nearer=nearer, loop=loop, **known)
        if is_apart:
            inner = {word: given for word, given in words.items() if word not in ("among_threads", "independent")}
            buffers, body = own_buffers(counter, body, self.stored)
            loop = "\n".join([*buffers, self.loop(counter, ["_first", "_end"], inner, body)])
            return self.split_off(ast.parse(loop).body, f"{start}, {stop}", threads, is_uneven(counter, body))
        if "between_wraps" in words:
            unwrapper = Unwrapper(counter, n, body)
            text, wraps = one_level_in(self.block(unwrapper.body), 2), one_level_in("\n".join(unwrapper.set_up))
            return BETWEEN_WRAPS.format(n=n, start=start, stop=stop, counter=counter, wraps=wraps, body=text)
        return f"for {counter} in range({', '.join(limits)}):\n{one_level_in(self.block(body))}"

    def split_off(self, loop: list[ast.stmt], limits: str, threads: str, uneven: bool) -> str:
        """The loop becomes a function of a range of trips, which each thread can call for its share."""
        needed = names_needed(loop, set(), set()) - {"_first", "_end"}
        names = sorted(name for name in needed if name in self.stored or is_hidden_variable(name))
        part, shared = f"{self.definition.name}_part_{len(self.parts) + 1}", "".join(f", {name}" for name in names)
        inside = [each for node in loop for each in ast.walk(node)]
        for each in inside:
            if isinstance(each, ast.For):
                hide_offsets(ast.unparse(each.target), each.body)
                hide_count(each)
        text = one_level_in("\n".join(map(ast.unparse, loop)))
        # `0 <= i < n` is one test if LLVM knows that `n` is not negative, as it would of `a.shape[0]` itself.
        limits_tested = names_read(*(each for each in inside if isinstance(each, ast.Compare) and each.ops[1:]))
        sizes = "".join(f"\n    {name} = max({name}, 0)" for name in sorted(self.extents & limits_tested))
        decorator = "@shared_among_threads\n" if threads else ""
        self.parts.append(decorator + LOOP_PART.format(part=part, sizes=sizes, shared=shared, loop=text))
        sharing = f"_threads, {uneven}, {'POLLING' if 'POLLING' in names else 0}, " if threads else ""
        # Numba cannot read a call with over 30 arguments if one of them branches.
        return f"_threads = {threads or 1}\n_from, _to = {limits}\n{part}({sharing}_from, _to{shared})"

    def reused(self, name: str, call: ast.Call) -> str:
        """The array of the last trip serves again if it fits. If that may be in use, the one before it is tried."""
        shape, dtype, *others = (*call.args, *(keyword.value for keyword in call.keywords))
        assert isinstance(shape, ast.Tuple)
        n = next(self.numbers)
        kept, spare = name if self.stored[name] == 1 else f"_kept{n}", f"_spare{n}"
        unfit = [f"{kept}.shape[{axis}] != {ast.unparse(size)}" for axis, size in enumerate(shape.elts)]
        unfit += [f"{kept}.ctypes.data == {other}.ctypes.data" for other in sorted(names_read(*others))]
        # Each thread starts from these empty arrays, and so allocates its own.
        empty = f"_empty({(0,) * len(shape.elts)}, {ast.unparse(dtype)})"
        self.set_up += [f"{each} = {empty}" for each in (kept, spare)[: 1 + len(others)]]
        lines = [f"{kept}, {spare} = {spare}, {kept}"] * len(others)
        lines.append(f"if {' or '.join(unfit)}: {kept} = large_array({ast.unparse(shape)}, {ast.unparse(dtype)})")
        return "\n".join(lines + [f"{name} = {kept}"] * (kept != name))


def is_hidden_variable(name: str) -> bool:
    return name.startswith("_") and name not in ("_empty", "_int64")


def leaves_early(body: list[ast.stmt]) -> bool:
    arms = (node.body + node.orelse for node in body if isinstance(node, ast.If))
    return any(isinstance(node, ast.Break) for node in body) or any(map(leaves_early, arms))


def own_buffers(counter: str, body: list[ast.stmt], stored: Counter[str]) -> tuple[list[str], list[ast.stmt]]:
    """Lines that make, once for a range of trips, the arrays that are the same on each. And the rest of the body."""
    lines, rest, varying = [], [], names_stored(*body) | {counter}
    for node in body:
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name("reused_array"), [ast.Tuple([size]), dtype], [])):
                reads_memory = "[" in ast.unparse(size).replace(".shape[", "")
                if stored[name] == 1 and not names_read(size) & varying and not reads_memory:
                    lines.append(f"{name} = unshared(_empty(max({ast.unparse(size)}, 0), {ast.unparse(dtype)}))")
                    continue
        rest.append(node)
    return lines, rest


def is_uneven(counter: str, body: list[ast.stmt]) -> bool:
    """Whether some trips may be much longer than others."""
    return any(
        isinstance(each, ast.While | ast.Break) or (isinstance(each, ast.For) and counter in names_read(each.iter))
        for node in body
        for each in ast.walk(node)
    )


class Unwrapper(ast.NodeTransformer):
    """Turns `wrap_index(i - 1, n)` into `i - 1 + shift`. The `set_up` finds each shift, and for how long it holds."""

    def __init__(self, counter: str, n: int, body: list[ast.stmt]) -> None:
        self.n, self.stored = n, times_stored(*body)
        self.slopes, self.at_first = {counter: 1}, {counter: f"_low{n}"}
        self.shifts: dict[tuple[str, str, int], str] = {}
        self.set_up: list[str] = []
        self.body: list[ast.stmt] = []
        for node in copy.deepcopy(body):
            self.body.append(node := self.visit(node))
            match node:
                case ast.Assign([ast.Name(name)], value) if self.stored[name] == 1 and (slope := self.slope(value)):
                    self.slopes[name], self.at_first[name] = slope, self.first_value(value)

    def slope(self, node: ast.expr) -> int | None:
        """By how much it grows in a trip, if that is known."""
        match node:
            case ast.Name(name):
                return self.slopes.get(name, None if name in self.stored else 0)
            case ast.Constant(int()):
                return 0
            case ast.Subscript(ast.Attribute(array, "shape")):
                return self.slope(array)
            case ast.BinOp(ast.Constant(int(factor)), ast.Mult(), right):
                return (slope := self.slope(right)) and factor * slope
            case ast.BinOp(left, operator, right):
                first, second = self.slope(left), self.slope(right)
                if first is not None and second is not None and isinstance(operator, ast.Add | ast.Sub):
                    return first + second if isinstance(operator, ast.Add) else first - second
                return 0 if first == second == 0 else None
        return None

    def first_value(self, node: ast.expr) -> str:
        return ast.unparse(Substituter(self.at_first).visit(copy.deepcopy(node)))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match self.generic_visit(node):
            case ast.Call(ast.Name("wrap_index"), [index, extent]):
                if (slope := self.slope(index) or 0) > 0 and self.slope(extent) == 0:
                    if (key := (self.first_value(index), ast.unparse(extent), slope)) not in self.shifts:
                        self.shifts[key] = shift = f"_shift{self.n}_{len(self.shifts)}"
                        known = {"index": key[0], "extent": f"({key[1]})", "slope": slope, "shift": shift}
                        self.set_up.append(NEXT_WRAP.format(n=self.n, **known))
                    return ast.BinOp(index, ast.Add(), ast.Name(self.shifts[key]))
        return node


class Substituter(ast.NodeTransformer):
    def __init__(self, values: dict[str, str]) -> None:
        self.values = values

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.parse(self.values[node.id], mode="eval").body if node.id in self.values else node


def tuned_copy(block: list[ast.stmt], call: ast.Call) -> list[ast.stmt]:
    """With constants for the sizes, LLVM unrolls the loops over them, and then needs no memory for the arrays."""
    tests = [test for test in call.args if isinstance(test, ast.Compare)]
    sizes = {ast.unparse(test.left): ast.unparse(test.comparators[0]) for test in tests}
    changing, size = names_stored(*block), next(iter(sizes.values()))
    sizes = {name: value for name, value in sizes.items() if name not in changing}
    arrays = sorted(names_read(*call.keywords) - changing)
    copied = ast.parse("\n".join(f"_small_{name} = on_the_stack({name}, {size})" for name in arrays)).body
    for node in copy.deepcopy(block):
        ending = ".copy()" if isinstance(node, ast.Return) else ""
        copied.append(Substituter(sizes | {name: f"_small_{name}{ending}" for name in arrays}).visit(node))
    return copied


def hide_count(loop: ast.For) -> None:
    """Keeps LLVM from unrolling a loop around long ones, which only takes time to compile."""
    inner = (each.iter for node in loop.body for each in ast.walk(node) if isinstance(each, ast.For))
    match loop.iter:
        case ast.Call(_, [*_, ast.Constant() as last] as limits) if len(limits) < 3:
            if any(names_read(trips) - {"range"} for trips in inner):
                limits[-1] = ast.BinOp(last, ast.Mult(), ast.Name("_unit"))


def hide_offsets(counter: str, body: list[ast.stmt]) -> None:
    """Keeps LLVM from carrying a stencil's neighbours from trip to trip, which can stop it vectorising the loop.

    `u[i, j - 1] + u[i, j + 1]` becomes `u[i, j - 1 * _unit] + u[i, j + 1 * _unit]`. LLVM is not told that it is 1.
    """
    inside = [each for node in body for each in ast.walk(node)]
    if any(isinstance(each, ast.For | ast.While) for each in inside):
        return
    accesses = [each for each in inside if isinstance(each, ast.Subscript)]
    written = {ast.unparse(each.value) for each in accesses if isinstance(each.ctx, ast.Store)}
    rows = defaultdict(list)
    for access in accesses:
        *row, last = access.slice.elts if isinstance(access.slice, ast.Tuple) else [access.slice]
        if ast.unparse(access.value) not in written and counter in names_read(last):
            rows[tuple(map(ast.unparse, (access.value, *row)))].append(last)
    for index in (index for row in rows.values() if len(set(map(ast.unparse, row))) > 1 for index in row):
        match index:
            case ast.BinOp(_, ast.Add() | ast.Sub(), ast.Constant() as offset):
                index.right = ast.BinOp(offset, ast.Mult(), ast.Name("_unit"))
