"""Prints a program. Each loop is batched if it can be, and otherwise stays a loop around those that can."""

from collections import Counter
from dataclasses import replace
from functools import partial, reduce
from itertools import groupby

from speedwell.compiler.analysis.effects import may_fail
from speedwell.compiler.analysis.ranges import Ranges
from speedwell.compiler.arrays.folds import Choice, Sum
from speedwell.compiler.arrays.lanes import TOO_LARGE, Context, Lanes, Selection, Value, dtype
from speedwell.compiler.arrays.lowering import Analyses, Nest, cannot_spell, lower
from speedwell.compiler.arrays.nests import AddAt, CannotBatch, Domain, Effect, Prover, Range, counters
from speedwell.compiler.arrays.script import Line
from speedwell.compiler.ir import make
from speedwell.compiler.ir.linear import plus
from speedwell.compiler.ir.nodes import (
    Alloc,
    Append,
    Assign,
    Block,
    Break,
    Build,
    Check,
    Const,
    Dim,
    Expr,
    Fill,
    For,
    If,
    Load,
    Map,
    Program,
    Stmt,
    Store,
    Var,
    While,
)
from speedwell.compiler.ir.types import FLOAT, INT, Array, List, Scalar
from speedwell.compiler.ir.walk import assigned, expressions, map_operands, statements, subexpressions, substitute

_BLOCK = 2**16
"""Trips at a time, if there may be more than any array of the user's has elements."""
_LARGEST_ROW = 2**22
"""With more trips than this inside one of its own, a loop is not batched. A later call may have up to 2**26."""
_FEW_TRIPS = 8


class Printer:
    def __init__(self, program: Program, path: str, comments: bool) -> None:
        self.program, self.path, self.comments = program, path, comments
        self.prover = Prover(Ranges(program.samples, program.guards))
        self.analyses = Analyses(program, self.prover)
        self.context = Context(self.prover, self.name_of, self.describe)
        self.script, self.counts = self.context.script, Counter(assigned(program.body))
        self.tokens: dict[Var, str] = {}
        self.sources: dict[Expr, Var] = {}
        self.nests: list[For] = []
        self.reordered: set[Var] = set()
        """The arrays of floats that are added to in another order."""
        indexed = {
            node.array
            for node in (*statements(program.body), *expressions(program.body))
            if isinstance(node, Load | Store)
        }
        self.tables = {var for var in indexed if isinstance(var.type, List)}
        """The lists that are indexed, and so are arrays until the end."""
        self.of_numpy_numbers: set[Expr] = set()
        """The lists whose items have NumPy's classes. The others get Python's."""
        self.empty: set[Var] = set()
        self.depth = 0

    def name_of(self, var: Var) -> str:
        if var not in self.program.inputs and var not in self.tokens:
            kind = "items" if isinstance(var.type, List) else "result" if isinstance(var.type, Array) else "number"
            self.tokens[var] = self.script.token(var.stem or kind)
        return self.tokens.get(var, var.name)

    def describe(self, expr: Expr) -> tuple[str, str]:
        var = self.sources.get(expr)
        place = self.program.origins.places.get(var.number) if var and self.comments else None
        comment = "" if not place else f"line {place.line}" if place.path == self.path else str(place)
        return var.stem if var else "", comment

    def result(self, expr: Expr) -> str:
        text = Lanes(self.context, self.script.lines).value(substitute(expr, self.analyses.known)).text
        return f"{text}.tolist()" if expr in self.tables else text

    def block(self, block: Block, lines: list[Line]) -> list[Line]:
        with self.prover.ranges.scope():
            for stmt in block:
                self.statement(stmt, Lanes(self.context, lines))
                if isinstance(stmt, Check) and self.is_size(stmt.condition):
                    self.prover.ranges.learn(stmt.condition)
        return lines

    def statement(self, stmt: Stmt, top: Lanes) -> None:
        if isinstance(stmt, For):
            return self.loop(stmt, top)
        match stmt := map_operands(stmt, lambda expr: substitute(expr, self.analyses.known)):
            case Assign(target, value):
                self.assign(target, value, top)
            case Check(condition) if self.prover.holds(condition):
                pass
            case Check() | Store() | Append():
                self.effects([Effect((), stmt)], [], top)
            case Fill(array, axes, index, value, where, scatter=False):
                domain: Domain = tuple(Range(axis.var, make.ZERO, axis.extent) for axis in axes)
                domain += () if where == make.TRUE else (where,)
                self.effects([Effect(domain, Store(array, index, value))], [], top)
            case If(condition, then, otherwise):
                self.empty.clear()
                test = top.value(condition).text
                with self.prover.ranges.scope():
                    self.prover.ranges.learn(condition if self.is_size(condition) else make.TRUE)
                    top.lines.append(Line(f"if {test}", body=self.block(then, [])))
                top.lines += [Line("else", body=self.block(otherwise, []))] if otherwise else []
            case While(body) if any(isinstance(each, For) for each in statements(body)):
                top.lines.append(Line("while True", body=self.trips(body)))
            case Break():
                top.lines.append(Line("break"))
            case _:
                raise cannot_spell(stmt)

    def assign(self, target: Var, value: Expr, top: Lanes) -> None:
        is_final = self.counts[target] == 1
        if is_final and target.type == INT and self.is_size(value) and not may_fail(Assign(target, value)):
            self.analyses.known[target] = value
            return
        self.sources.setdefault(value, target)
        if isinstance(value, Var) and value.stem and not target.stem and target not in self.tokens:
            self.tokens[target] = self.script.token(f"old_{value.stem}")
        if isinstance(target.type, List):
            if not (is_final and isinstance(value, Alloc) and isinstance(target.type.element, Scalar)):
                raise cannot_spell(value)
            text = f"np.empty(0, {dtype(target.type.element)})" if target in self.tables else "[]"
            self.empty.add(target)
        elif isinstance(value, Alloc | Build):
            shape = value.shape if isinstance(value, Alloc) else tuple(axis.extent for axis in value.axes)
            text = self.new_array(value, shape, top)
            if is_final and all(map(self.is_size, shape)):
                self.prover.sizes |= {Dim(target, axis): extent for axis, extent in enumerate(shape)}
        else:
            text = top.value(value).text
            if top.lines and top.lines[-1].targets == (text,):
                top.lines[-1].is_named = False
        is_pure, comment = is_final and isinstance(target.type, Scalar), self.describe(value)[1]
        top.lines.append(Line(text, (self.name_of(target),), None, is_pure, bool(target.stem), comment=comment))

    def is_size(self, expr: Expr) -> bool:
        is_class = any(isinstance(part, Map) and part.op == "class" for part in subexpressions(expr))
        return self.prover.ranges.is_input(expr) and not is_class

    def new_array(self, value: Alloc | Build, shape: tuple[Expr, ...], top: Lanes) -> str:
        sizes = ", ".join(top.value(extent).text for extent in shape)
        arguments = f"({sizes})" + ("" if value.scalar == FLOAT else f", dtype={dtype(value.scalar)}")
        if isinstance(value, Alloc) or value.body == make.const(0, value.scalar):
            return f"np.{'empty' if isinstance(value, Alloc) else 'zeros'}({arguments})"
        lanes = top.within(tuple(Range(axis.var, make.ZERO, axis.extent) for axis in value.axes))
        body = lanes.value(value.body)
        if not body.axes:
            return lanes.full(body)
        if body.axes == lanes.axes and not body.is_view:
            return body.text if len(shape) == 1 else f"np.ascontiguousarray({body.text})"
        return f"{lanes.full(body)}.copy()"

    def trips(self, body: Block) -> list[Line]:
        self.empty.clear()
        self.depth += 1
        try:
            return self.block(body, [])
        finally:
            self.depth -= 1

    def loop(self, loop: For, top: Lanes) -> None:
        start, stop = (substitute(bound, self.analyses.known) for bound in (loop.start, loop.stop))
        has_loops = any(isinstance(stmt, For) for stmt in statements(loop.body))
        span = self.prover.ranges.sample(make.apply("subtract", stop, start))
        is_short = span is not None and span / loop.step < _FEW_TRIPS
        if is_short and self.depth and not has_loops:
            raise CannotBatch("the loops that could be batched are short")
        ways = [self.batched, self.in_turn] if has_loops else [self.batched]
        problems, batched = [], list(self.nests)
        for way in ways[::-1] if is_short else ways:
            try:
                top.lines += way(loop)
                return self.empty.clear()
            except CannotBatch as problem:
                problems.append(problem)
                self.nests = list(batched)
        raise problems[-1 if is_short else 0]

    def batched(self, loop: For) -> list[Line]:
        lines: list[Line] = []
        self.nest(lower(loop, self.analyses), lines)
        self.nests.append(loop)
        return lines

    def in_turn(self, loop: For) -> list[Line]:
        start, stop = (substitute(bound, self.analyses.known) for bound in (loop.start, loop.stop))
        top = Lanes(self.context, [])
        bounds = [top.value(start).text, top.value(stop).text, str(loop.step)]
        bounds = bounds if loop.step != 1 else bounds[start == make.ZERO : 2]
        self.tokens[loop.var] = counter = self.script.token(loop.var.stem or "step")
        with self.prover.ranges.scope():
            if self.is_size(start) and self.is_size(stop):
                self.prover.ranges.learn_range(loop.var, start, stop, loop.step)
            return [*top.lines, Line(f"for {counter} in range({', '.join(bounds)})", (counter,), self.trips(loop.body))]

    def nest(self, nest: Nest, lines: list[Line]) -> None:
        """All at once if the temporaries are no larger than arrays that exist already, and otherwise in blocks."""
        self.sources, context, whole = nest.sources, self.context, nest.loop
        context.grids, context.backed = [], []
        self.effects(nest.effects, nest.folds, Lanes(context, lines))
        context.backed += [
            {whole.var} for each in nest.effects if each.domain == (whole,) and isinstance(each.change, Append)
        ]

        def is_backed(grid: Domain) -> bool:
            return any(set(counters(grid)) <= each for each in context.backed)

        if all(map(is_backed, context.grids)):
            return
        lines.clear()
        self.empty.clear()
        top, rows = Lanes(context, lines), [grid[1:] for grid in context.grids if grid[1:]]
        rows = [row for row in dict.fromkeys(rows) if not any(row == other[: len(row)] != other for other in rows)]
        sizes = [[top.at_least_zero(step.extent) for step in row if isinstance(step, Range)] for row in rows]
        products = (reduce(partial(make.apply, "multiply"), each) for each in sizes)
        size = reduce(partial(make.apply, "add"), products, make.ZERO)
        if (self.prover.ranges.sample(size) or 0) > _LARGEST_ROW:
            raise CannotBatch("the loops inside it are too long to hold in memory")
        if isinstance(size, Const):
            block = str(max(_BLOCK // max(size.value, 1), 1))
        else:
            row = top.let(top.value(size, unsure=True).text, "inner_trips").text
            if not all(map(is_backed, rows)):
                top.require(f"{row} <= 2**26", "the inner loops are too long to hold in memory")
            block = top.let(f"1 + {_BLOCK} // max({row}, 1)", "block").text
        first, last = (self.analyses.names.fresh(INT, f"{whole.var.stem}_{end}") for end in ("start", "stop"))
        part, end = Range(whole.var, first, last), top.value(whole.stop).text
        header = f"for {self.name_of(first)} in range({top.value(whole.start).text}, {end}, {block})"
        body = [Line(f"min({self.name_of(first)} + {block}, {end})", (self.name_of(last),))]
        lines.append(Line(header, (self.name_of(first),), body))
        effects = [replace(effect, domain=(part, *effect.domain[1:])) for effect in nest.effects]
        folds = [replace(fold, domain=(part, *fold.domain[1:])) for fold in nest.folds]
        with self.prover.ranges.scope():
            self.prover.ranges.learn_range(first, whole.start, whole.stop, 1)
            self.prover.ranges.learn_range(last, plus(first, 1), plus(whole.stop, 1), 1)
            self.effects(effects, folds, Lanes(context, body))

    def effects(self, effects: list[Effect], folds: list[Sum | Choice], top: Lanes) -> None:
        """First every check, then every value, and only then the changes."""
        changes = [effect for effect in effects if not isinstance(effect.change, Check)]
        domains = [*(effect.domain for effect in changes), *(fold.domain for fold in folds)]
        self.context.changing = {each.change.array for each in changes[:-1] if isinstance(each.change, Store)}
        checks = [(each.domain, each.change) for each in dict.fromkeys(effects) if isinstance(each.change, Check)]
        for (domain, reason), alike in groupby(checks, lambda each: (each[0], each[1].reason)):
            _check(Check(make.every(check.condition for _, check in alike), reason), domain, domains, top)
        added = Counter(each.change.array for each in changes if isinstance(each.change, AddAt))
        self.reordered |= {array for array in added if added[array] > 1 and array.type.holds_floats}
        commits = [self.fold(fold, top.within(fold.domain)) for fold in folds]
        commits += [self.change(each.change, top.within(each.domain)) for each in changes]
        top.lines += commits
        self.context.changing = set()

    def change(self, change: Stmt, lanes: Lanes) -> Line:
        assert isinstance(change, Store | AddAt | Append)
        array = change.list if isinstance(change, Append) else change.array
        name, value = self.name_of(array), lanes.value(change.value)
        shares = {array, *self.analyses.aliases.ever_with(array)} & set(self.program.inputs)
        writes = "given" if any(var.name not in self.program.private for var in shares) else "own"
        if isinstance(change, Store):
            text = _store(Load(array, change.index), value, lanes)
        elif isinstance(change, AddAt):
            text = _add_at(change, name, value, lanes)
        elif array not in self.tables and lanes.axes:
            text = f"{name}.extend({lanes.flat(value)}{'' if array in self.of_numpy_numbers else '.tolist()'})"
        elif array in self.of_numpy_numbers:
            text = f"{name}.append(np.{change.value.scalar.name}({value.text}))"
        elif array not in self.tables:
            text = f"{name}.append({type(make.const(0, change.value.scalar).value).__name__}({value.text}))"
        elif self.depth:
            raise CannotBatch("a list is indexed while it grows")
        else:
            items = lanes.flat(value) if lanes.axes else value.text
            is_all = array in self.empty and lanes.axes and not value.axes
            self.empty.discard(array)
            return Line(items if is_all else f"np.append({name}, {items})", (name,), writes=writes)
        return Line(text, writes=writes, comment=self.describe(change.value)[1])

    def fold(self, fold: Sum | Choice, lanes: Lanes) -> Line:
        if isinstance(fold, Sum):
            total, term, of = self.name_of(fold.var), lanes.value(fold.term), fold.var.scalar
            if of.is_float:  # `cumsum` adds in the loop's order, as `sum` does not
                return Line(f"np.append({total}, {lanes.full(term)}).cumsum()[-1]", (total,))
            if fold.checked:
                lanes.require(f"abs(float({total})) + {_magnitude(term, lanes)} < 2**62", TOO_LARGE)
            if fold.term == make.ONE:
                return Line(lanes.count, (total,), sign="+=")
            return Line(f"{lanes.full(term)}.sum({'' if of == INT else f'dtype={dtype(of)}'})", (total,), sign="+=")
        body: list[Line] = []
        values, at = {var: lanes.value(value) for var, value in fold.values.items()}, "-1"
        if fold.key is not None and any(value.axes for value in values.values()):
            keys, at = lanes.flat(lanes.value(fold.key)), self.script.token("best_at")
            text = f"-1 - {keys}[::-1].{fold.best}()" if fold.last_wins else f"{keys}.{fold.best}()"
            body.append(Line(text, (at,), is_pure=True))
        for var, value in values.items():
            body.append(Line(f"{lanes.flat(value)}[{at}]" if value.axes else value.text, (self.name_of(var),)))
        return Line(f"if {f'{lanes.mask}.any()' if isinstance(lanes, Selection) else lanes.count}", body=body)


def _check(check: Check, domain: Domain, wanted: list[Domain], top: Lanes) -> None:
    """No trips are picked out just for a check: it takes the last conditions in."""
    fails = make.negate(check.condition)
    while domain and not isinstance(last := domain[-1], Range) and all(d[: len(domain)] != domain for d in wanted):
        domain, fails = domain[:-1], make.apply("and", last, fails)
    lanes = top.within(domain)
    is_negative = fails != make.negate(check.condition) or getattr(check.condition, "op", "") == "not"
    value = lanes.value(fails if is_negative else make.negate(fails))
    text = f"not {value.text}{'.any()' * bool(value.axes)}" if is_negative else value.text + ".all()" * bool(value.axes)
    lanes.require(text if value.axes == lanes.axes else f"{text} or not {lanes.count}", check.reason)


def _store(element: Load, value: Value, lanes: Lanes) -> str:
    target, axes, _ = lanes.subscript(element)
    if tuple(axes) != lanes.axes:
        index = [lanes.full(lanes.value(at)) for at in element.index]
        target = f"{lanes.context.name_of(element.array)}[{', '.join(index)}]"
    elif "[" not in target:
        target += "[:]"
    return f"{target} = {value.along(lanes.axes)}"


def _add_at(change: AddAt, name: str, value: Value, lanes: Lanes) -> str:
    """`np.add.at` adds in order, and is quick only with one index."""
    if change.checked:
        lanes.require(f"np.abs({name}, dtype=float).max(initial=0) + {_magnitude(value, lanes)} < 2**62", TOO_LARGE)
    index, of = [lanes.value(at) for at in change.index], change.array.type
    if len(index) > 1 and isinstance(of, Array) and of.contiguous:
        texts, axes = lanes.combined(index)
        index = [lanes.let(f"np.ravel_multi_index(({', '.join(texts)}), {name}.shape)", "cell", axes)]
        name = f"{name}.reshape(-1)"
    where = f"({', '.join(map(lanes.flat, index))})"
    return f"np.add.at({name}, {where}, {lanes.flat(value) if value.axes else value.text})"


def _magnitude(term: Value, lanes: Lanes) -> str:
    if term.text == "(1)":
        return lanes.count
    return f"np.abs({lanes.full(term)}, dtype=float).sum()"
