"""Turns a loop over element-wise updates of whole arrays inside out: each element makes all its trips by itself.

An element then stays in registers, and leaves the loop as soon as it is *settled*: some truth value says that no later
trip would change what is left of it afterwards. A loop that ends when a mask is empty must settle by that very mask.

Example: `iterate_per_element`, given x=np.random.rand(200)

    for step in range(30):
        small = x < 50
        x[small] = x[small] * 3

Result:

    - for step in range(0, 30, 1):
    -     small = [less(x[k], 50.0) for k < x.shape[0]]
    -     t1 = [x[k2] for k2 < x.shape[0]]
    -     t2 = [multiply(t1[k3], 3.0) for k3 < x.shape[0]]
    -     x[k4] = t2[k4] for k4 < x.shape[0] where small[k4]
    + for k5 in range(0, x.shape[0], 1) in any order:
    +     x2 = x[k5]
    +     for step in range(0, 30, 1):
    +         small2 = less(x2, 50.0)
    +         if not(small2):
    +             break
    +         t3 = multiply(x2, 3.0)
    +         x2 = t3
    +     x[k5] = x2
      return
"""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product

from speedwell.compiler.analysis.effects import Aliases, breaks_out, is_memory, reads
from speedwell.compiler.analysis.liveness import Liveness
from speedwell.compiler.analysis.sizes import LARGE_ARRAY, elements, ranges_of, trips
from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import (
    Alloc,
    Assign,
    Block,
    Break,
    Build,
    Const,
    Dim,
    Expr,
    Fill,
    For,
    If,
    Load,
    Map,
    Program,
    Reshape,
    Stmt,
    Store,
    Var,
    View,
    While,
)
from speedwell.compiler.ir.types import INT, Array
from speedwell.compiler.ir.walk import (
    Names,
    assigned,
    expressions,
    map_blocks,
    map_children,
    map_expressions,
    rename,
    statements,
    substitute,
    variables,
)
from speedwell.compiler.kernels.passes.element_trips import ElementTrip, Exit, NotElementwise, State
from speedwell.compiler.passes.simplify import folded, simplify

_LEAST_ELEMENTS, _LEAST_TRIPS = 64, 4


def iterate_per_element(program: Program) -> Program:
    if not any(_first_sweep(stmt) for stmt in statements(program.body)):
        return program
    turner = _Turner(program)
    body = turner.block(program.body)
    return program if body == program.body else simplify(replace(program, body=body, guards=turner.ranges.guards))


def _first_sweep(loop: Stmt) -> Build | Fill | None:
    """The first operation on a whole array, in a loop that has no other loop inside."""
    if not isinstance(loop, For | While) or any(isinstance(stmt, For | While) for stmt in statements(loop.body)):
        return None
    nodes = (stmt.value if isinstance(stmt, Assign) else stmt for stmt in loop.body)
    return next((node for node in nodes if isinstance(node, Build | Fill)), None)


class _Turner:
    def __init__(self, program: Program) -> None:
        self.program, self.ranges, self.names = program, ranges_of(program), Names(program)
        self.liveness, self.aliases = Liveness(program.body), Aliases(program.body)
        counts = Counter(assigned(program.body))
        steps = (stmt for stmt in statements(program.body) if isinstance(stmt, Assign))
        self.definitions = {stmt.target: stmt.value for stmt in steps if counts[stmt.target] == 1}

    def block(self, block: Block) -> Block:
        result: list[Stmt] = []
        for at, stmt in enumerate(block):
            if isinstance(stmt, For | While) and (sweep := _first_sweep(stmt)):
                with suppress(NotElementwise):
                    result += self.turned(stmt, sweep, block[:at])
                    continue
            result.append(map_blocks(stmt, self.block))
        return tuple(result)

    def turned(self, loop: For | While, sweep: Build | Fill, before: Block) -> Block:
        size, changing = elements(sweep, self.ranges), set(assigned([loop]))
        shape = tuple(self.ranges.normal(axis.extent) for axis in sweep.axes)
        _require(size >= _LEAST_ELEMENTS and trips(loop, self.ranges) >= _LEAST_TRIPS)
        _require(not any(variables(each) & changing or reads(each) for each in (loop, *shape)))
        carried = [var for var in dict.fromkeys(assigned(loop.body)) if var in self.liveness.between_trips(loop)]
        filled = dict.fromkeys(stmt.array for stmt in loop.body if isinstance(stmt, Fill))
        updated = [array for array in filled if array not in changing]
        _require(
            all(self.shape_of(self.source_of(var, before)) == shape for var in filter(is_memory, carried + updated))
        )
        mentioned = {var for stmt in statements(loop.body) for var in variables(stmt)}
        sharing = (self.aliases.changed_by([Store(array, (), array)]) - {array} for array in updated)
        _require(all(mentioned.isdisjoint(others) for others in sharing))

        trip = ElementTrip(loop, shape, carried, updated, self.names, self.ranges)
        _require(all(self.is_own_element(load, trip) for load in trip.unguarded))
        later = self.liveness.after(loop)
        kept = [array for array in updated if array in later or self.is_shared(array, later)]
        results = [var for var in carried if var in later and is_memory(var)]
        _require(all(map(trip.ends_as_a_new_array, results)))
        wanted = [*kept, *results]
        settling = _settling(trip, wanted)
        _require(bool(settling))
        if trip.stops_by_mask:
            _require(not trip.has_checks and all(is_memory(var) for var in carried if var in later))
        if any(self.is_shared(var, later) for var in results):  # Without a trip, the result would be that other array.
            _require(isinstance(loop, For) and loop.step > 0 and not breaks_out(loop.body))
            _require(isinstance(loop, For) and self.ranges.holds(make.below(loop.start, loop.stop), guarding=True))

        starts = {var: self.source_of(var, before) if is_memory(var) else self.names.like(var) for var in trip.start}
        ahead: list[Stmt] = [Assign(copy, var) for var, copy in starts.items() if not is_memory(var)]
        if not trip.stops_by_mask:  # What is the same for all elements, and may fail or be needed later.
            own = {loop.var: self.names.like(loop.var)} if isinstance(loop, For) else {}
            ahead += rename([replace(loop, body=tuple(trip.common))], own)
        made = {var: self.names.fresh(Array(var.scalar, len(shape)), var.stem) for var in results}
        ahead += (Assign(new, Alloc(shape, size >= LARGE_ARRAY, of=new.type)) for new in made.values())
        exits = [each for each in (None if trip.stops_by_mask else trip.exit, settling) if each]
        body: Block = (
            *(Assign(trip.start[var], Load(old, trip.place) if is_memory(old) else old) for var, old in starts.items()),
            *self.with_fixed_loads(replace(loop, body=self.steps(trip, exits, wanted)), trip),
            *(Store(made.get(var, var), trip.place, trip.start[var]) for var in wanted),
        )
        for counter, extent in reversed(list(zip(trip.place, shape, strict=True))):
            body = (For(counter, make.ZERO, extent, 1, body, any_order=True),)
        return (*ahead, *body, *(Assign(var, new) for var, new in made.items()))

    def steps(self, trip: ElementTrip, exits: list[Exit], wanted: list[Var]) -> Block:
        steps: Block = (*trip.steps, *self.copies(trip, trip.end))
        for each in sorted(exits, key=lambda each: -each.position):
            leaving = If(each.condition, (*self.copies(trip, {var: each.state[var] for var in wanted}), Break()))
            known = {each.flag: make.negate(each.value)} if each.flag else {}
            rest = map_expressions(steps[each.position :], partial(substitute, values=known))
            steps = (*steps[: each.position], leaving, *rest)
        return steps

    def copies(self, trip: ElementTrip, state: State) -> Block:
        """All at once, as in `a, b = b, a`."""
        moves = {trip.start[var]: value for var, value in state.items() if value != trip.start[var]}
        saved = {value: self.names.like(value) for value in moves.values() if isinstance(value, Var) and value in moves}
        first = (Assign(copy, value) for value, copy in saved.items())
        return (*first, *(Assign(target, substitute(value, saved)) for target, value in moves.items()))

    def with_fixed_loads(self, loop: For | While, trip: ElementTrip) -> Block:
        """What the element reads on every trip, it reads beforehand."""
        loads = (expr for expr in expressions(loop.body) if isinstance(expr, Load))
        safe = (load for load in dict.fromkeys(loads) if self.is_own_element(load, trip))
        fixed: dict[Expr, Var] = {load: self.names.fresh(load.type, load.array.stem) for load in safe}

        def loaded(expr: Expr) -> Expr:
            return fixed.get(expr) or map_children(expr, loaded)

        return (*(Assign(var, load) for load, var in fixed.items()), *map_expressions([loop], loaded))

    def is_own_element(self, load: Load, trip: ElementTrip) -> bool:
        """So that it is within its array wherever it stands."""
        return load.index == trip.place and self.shape_of(load.array) == trip.shape

    def source_of(self, array: Var, before: Block) -> Var:
        """The array that a variable holds after these statements, by a name that is only ever its."""
        latest = next((stmt for stmt in reversed(before) if array in assigned([stmt])), None)
        other = latest.value if isinstance(latest, Assign) else None
        return (
            other if isinstance(other, Var) and (other in self.definitions or other in self.program.inputs) else array
        )

    def shape_of(self, array: Var) -> tuple[Expr, ...]:
        match self.definitions.get(array):
            case Build(axes):
                return tuple(self.ranges.normal(axis.extent) for axis in axes)
            case Alloc(shape) | View(shape=shape) | Reshape(shape=shape):
                return tuple(map(self.ranges.normal, shape))
        rank = array.type.rank if isinstance(array.type, Array) else 0
        return tuple(self.ranges.normal(Dim(array, axis)) for axis in range(rank))

    def is_shared(self, array: Var, later: set[Var]) -> bool:
        """Whether its memory can be seen afterwards in another way."""
        others = self.aliases.ever_with(array)
        return not others.isdisjoint(later) or not {array, *others}.isdisjoint(self.program.inputs)


def _settling(trip: ElementTrip, wanted: list[Var]) -> Exit | None:
    """Where an element can leave, if possible right where its flag is made. `wanted` is what is needed afterwards."""
    points = [trip.end, *([trip.exit.state] if trip.exit else [])]
    if trip.exit and trip.exit.flag:
        return trip.exit if _Prover(trip).settles(trip.exit, points, wanted) else None
    flags = [flag for flag in trip.marks if flag in trip.end.values()] + list(trip.marks)
    places = [(flag, *trip.marks[flag]) for flag in flags] + [(flag, len(trip.steps), trip.end) for flag in flags]
    for (flag, position, state), value in product(places, (make.FALSE, make.TRUE)):
        way_out = Exit(position, flag if value == make.TRUE else make.negate(flag), state, flag, value)
        if _Prover(trip).settles(way_out, points, wanted):
            return way_out
    return None


class _Prover:
    """Runs trips on unknown values, each of which has a number: two that are computed alike get the same."""

    def __init__(self, trip: ElementTrip) -> None:
        self.trip = trip
        self.numbers: dict[Expr, Expr] = {}
        self.assumed: dict[Expr, Expr] = {}

    def settles(self, way_out: Exit, points: list[State], wanted: list[Var]) -> bool:
        """If its flag has that value in one trip, it has in the next, and nothing wanted changes from there on.

        `points` are the others at which the loop may end.
        """
        assert way_out.flag
        start: dict[Var, Expr] = {var: var for var in self.trip.start.values()}
        self.assumed[substitute(way_out.flag, self.run(start, "first"))] = way_out.value
        first = self.run({var: self.assumed.get(var, var) for var in start}, "first")
        second = self.run(
            {self.trip.start[var]: substitute(end, first) for var, end in self.trip.end.items()}, "second"
        )
        is_later = self.trip.exit and self.trip.exit.position >= way_out.position
        moments = [(point, first) for point in (way_out.state, *points[: 1 + bool(is_later)])]
        moments += [(point, second) for point in (way_out.state, *points)]
        stays = all(len({substitute(point[var], values) for point, values in moments}) == 1 for var in wanted)
        return stays and substitute(way_out.flag, second) == way_out.value

    def run(self, start: dict[Var, Expr], name: str) -> dict[Var, Expr]:
        values = start | {counter: Var(f"{name} trip", of=INT) for counter in self.trip.counters}
        for step in self.trip.steps:
            values[step.target] = self.number(substitute(step.value, values))
        return values

    def number(self, expr: Expr) -> Expr:
        match folded(map_children(expr, self.number)) if isinstance(expr, Map) else expr:
            case Map("wrapping_add" | "wrapping_subtract", (same, Const(value=0))):
                return same
            case Map() | Load() as computed:
                expr = self.numbers.setdefault(computed, Var(f"value {len(self.numbers)}", of=computed.type))
            case simple:
                expr = simple
        return self.assumed.get(expr, expr)


def _require(condition: bool) -> None:
    if not condition:
        raise NotElementwise
