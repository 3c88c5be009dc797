"""Branches, jumps and loops. Where paths meet, what differs between them is copied into shared variables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn, TypeGuard

from speedwell.compiler.ir import make
from speedwell.compiler.ir.nodes import Assign, Const, Expr, For, If, Stmt, Var, While
from speedwell.compiler.ir.origins import Place
from speedwell.compiler.ir.types import BOOL, INT
from speedwell.compiler.ir.walk import statements, variables
from speedwell.compiler.stage.builder import Builder, Diverged, Slot, Unsupported
from speedwell.compiler.stage.exits import Exit, with_copies, without_exits
from speedwell.compiler.stage.forms import MaybeForm, NumberForm, Same, common_form, grow_lists, loosened, unite
from speedwell.compiler.stage.values import (
    NONE,
    UNSET,
    Cell,
    Demand,
    Form,
    Maybe,
    Number,
    Poison,
    Range,
    Site,
    Value,
    as_number,
)

State = dict[Slot, Value]
_RESULT = ("result", "")
"""The slot in which an edge carries the value of an expression or a call."""
PEEL_OPTIONAL: Demand = ("peel", "each loop that starts with a variable that is None or has no value")


@dataclass
class Target:
    """The end of a block, and the state at each jump to it."""

    label: int
    edges: list[State] = field(default_factory=list)


@dataclass(frozen=True)
class _Joint:
    """The variables in which a slot's values meet."""

    form: Form
    leaves: list[Var]


def _held(s: Builder, state: State, slot: Slot) -> Value:
    return state.get(slot) or s.initial.get(slot, UNSET)


def _joint(s: Builder, slot: Slot, form: Form, remedies: tuple[Demand, ...]) -> _Joint:
    if isinstance(slot, Cell) and isinstance(form, Same) and isinstance(form.only, Poison):
        grow_lists(s, frozenset({slot.site}))
    stem = slot[-1] if isinstance(slot, tuple) and isinstance(slot[-1], str) else ""
    leaves = [s.names.fresh(leaf, stem) for leaf in form.types()]
    s.controllers |= dict.fromkeys(leaves, remedies[-1])
    if isinstance(form, Same) and isinstance(form.only, Poison) and not form.only.remedies:
        reason = form.only.reason.replace("it holds", f"`{stem}` holds") if stem else form.only.reason
        form = Same(Poison(reason, remedies))
    return _Joint(form, leaves)


def _values(joints: dict[Slot, _Joint]) -> State:
    return {slot: joint.form.value(iter(joint.leaves)) for slot, joint in joints.items()}


def _copies(s: Builder, joints: dict[Slot, _Joint], state: State) -> list[Stmt]:
    with s.nested() as block:
        moves = [
            (target, source)
            for slot, joint in joints.items()
            for target, source in zip(joint.leaves, joint.form.leaves(s, _held(s, state, slot)), strict=True)
            if target != source
        ]
        # All at once, as in `a, b = b, a`.
        targets = {target for target, _ in moves}
        moves = [(target, s.bind(source) if variables(source) & targets else source) for target, source in moves]
        block += [Assign(target, source) for target, source in moves]
    return block


def _merge(s: Builder, edges: list[State], site: Site, before: State | None = None) -> list[list[Stmt]]:
    """Sets the state to what the edges agree on, and gives each edge's copies.

    With `before`, anything assigned since then is copied too, since it may have been made in an inner block.
    """
    joints: dict[Slot, _Joint] = {}
    s.state = {}
    for slot in dict.fromkeys(slot for edge in edges for slot in edge):
        values = [_held(s, edge, slot) for edge in edges]
        form = common_form(s, values)
        if before is not None and any(value != _held(s, before, slot) for value in values):
            form = loosened(s, form)
        if form == Same(values[0]):
            s.state[slot] = values[0]
        else:
            joints[slot] = _joint(s, slot, form, (("decide", site),))
    s.state |= _values(joints)
    return [_copies(s, joints, edge) for edge in edges]


def branch(
    s: Builder, condition: Expr, then: Callable[[], Value | None], otherwise: Callable[[], Value | None]
) -> Value:
    site, before = s.site, s.state
    if ("decide", site) in s.demands and not isinstance(condition, Const):
        condition = make.const(s.fixed(condition, "a condition that selects between types or axes"), BOOL)
    if PEEL_OPTIONAL in s.demands and s.ranges.holds(make.negate(condition)):
        condition = make.FALSE  # `if i == 0`, in the trips after the first
    elif PEEL_OPTIONAL in s.demands and s.ranges.holds(condition):
        condition = make.TRUE
    if isinstance(condition, Const):
        return (then if condition.value else otherwise)() or NONE
    conditions = condition, make.negate(condition)
    arms: list[list[Stmt]] = []
    ends: dict[int, State] = {}
    for position, stage in enumerate((then, otherwise)):
        s.state = dict(before)
        place = s.path, s.line, s.node, s.site
        with s.nested() as block:
            s.ranges.learn(conditions[position])
            try:
                result = (stage() or NONE).kept(s)
                ends[position] = s.state | {_RESULT: result}
            except Diverged:
                pass
            except Unsupported as problem:
                if problem.fatal or s.ranges.sample(conditions[position]):
                    raise
                s.side_exit(problem)
        s.path, s.line, s.node, s.site = place
        arms.append(block)
    if len(ends) == 1:
        # The arm that goes on is not nested, so that what it defines is still in scope.
        [(position, s.state)] = ends.items()
        s.emit(If(conditions[1 - position], tuple(arms[1 - position])))
        s.block += arms[position]
        s.ranges.learn(conditions[position])
        return s.state.pop(_RESULT)
    copies = _merge(s, list(ends.values()), site) if ends else [[], []]
    s.emit(If(condition, (*arms[0], *copies[0]), (*arms[1], *copies[1])))
    if not ends:
        raise Diverged
    return s.state.pop(_RESULT)


def branch_on(s: Builder, tag: Expr, options: Sequence[Callable[[], Value]], first: int = 0) -> Value:
    """Stages the option whose position the tag gives."""
    if len(options) == 1:
        return options[0]()
    return branch(s, make.equal(tag, first), options[0], lambda: branch_on(s, tag, options[1:], first + 1))


def _may_be_unset(value: Value) -> TypeGuard[Maybe]:
    return isinstance(value, Maybe) and value.absent == UNSET


def read(s: Builder, slot: Slot) -> Value:
    """The value in a slot, or `UNSET` if it has none."""
    value = s.state.get(slot, UNSET)
    if value == UNSET:
        return s.starting_value(slot)
    if _may_be_unset(value):
        present, earlier = value.value, s.starting_value(slot)
        if earlier != UNSET:
            return branch(s, value.present, lambda: present, lambda: earlier).kept(s)
        s.check(value.present, "a variable has no value yet")
        value = present
    return value.kept(s)


def new_target(s: Builder) -> Target:
    return Target(next(s.identities))


def jump(s: Builder, target: Target, result: Value | None = None) -> NoReturn:
    target.edges.append(s.state | {_RESULT: result.kept(s)} if result else dict(s.state))
    s.emit(Exit(target.label, len(target.edges) - 1))
    raise Diverged


def _run(s: Builder, target: Target, body: Callable[[], Value | None]) -> list[Stmt]:
    with s.nested() as block:
        try:
            jump(s, target, body())
        except Diverged:
            return block


def _landed(s: Builder, block: Sequence[Stmt], target: Target, copies: list[list[Stmt]]) -> tuple[Stmt, ...]:
    jumps = with_copies(block, target.label, copies)
    return without_exits(jumps, target.label, lambda: s.names.fresh(BOOL, "done"))


def labelled(s: Builder, body: Callable[[Target], Value | None], tidy: Callable[[State], None] | None = None) -> Value:
    """Stages code that may jump to its own end. `tidy` drops from each edge the slots that end there."""
    target, before, site = new_target(s), dict(s.state), s.site
    start = len(s.block)
    with s.ranges.scope():
        try:
            jump(s, target, body(target))
        except Diverged:
            block, s.block[start:] = s.block[start:], []
    # Loops stage their bodies more than once, and the jumps of the discarded attempts are not in the block.
    live = _edges_in(block, target)
    edges = [target.edges[edge] for edge in live]
    for edge in edges if tidy else ():
        assert tidy
        tidy(edge)
    copies: list[list[Stmt]] = [[] for _ in target.edges]
    if edges:
        at_top = block[-1] == Exit(target.label, live[-1])
        for at, made in zip(live, _merge(s, edges, site, None if at_top else before), strict=True):
            copies[at] = made
    s.block += _landed(s, block, target, copies)
    if not edges:
        raise Diverged
    return s.state.pop(_RESULT, NONE)


def _edges_in(block: Sequence[Stmt], target: Target) -> list[int]:
    return [stmt.edge for stmt in statements(block) if isinstance(stmt, Exit) and stmt.label == target.label]


def loop(s: Builder, span: Range | None, body: Callable[[Var, Target, Target], None]) -> None:
    """Stages a loop over a range, or an endless one. `body` gets the position, and where to continue and to break."""
    site, entry, place = s.site, s.state, Place(s.path, s.line)
    remedies = (("peel", site), ("unroll", site))
    forms: dict[Slot, Form] = {}
    decided = len(s.decisions)
    for _ in range(12):
        del s.decisions[decided:]
        carried = {slot: _joint(s, slot, form, remedies) for slot, form in forms.items()}
        header = entry | _values(carried)
        position = s.names.fresh(INT)
        s.origins.places[position.number] = place
        s.controllers[position] = ("unroll", site)
        s.state = dict(header)
        s.loops.append(site)
        onward, out = new_target(s), new_target(s)
        s.lead_in.append(partial(_first_trip, s, carried, entry, position, span))
        try:
            with s.ranges.scope():
                if span:
                    s.ranges.learn_range(position, span.start, span.stop, span.step)
                block = _run(s, onward, lambda: body(position, onward, out))  # noqa: B023
        finally:
            s.loops.pop()
            s.lead_in.pop()
        edges = [target.edges[edge] for target in (onward, out) for edge in _edges_in(block, target)]
        jumps_beyond = sum(isinstance(stmt, Exit) for stmt in statements(block)) > len(edges)
        wider, leaving = dict(forms), dict[Slot, Form]()
        for edge in edges:
            for slot, value in edge.items():
                if value is header.get(slot) or value == _held(s, header, slot):
                    continue
                # What the body never reads before assigning it cannot change how the body is staged. But a jump out
                # of the loop has to take along what earlier trips assigned.
                is_taken_along = jumps_beyond and slot in s.externals
                found = wider if slot in entry or slot in s.initial or is_taken_along else leaving
                found[slot] = unite(s, found.get(slot) or Same(_held(s, entry, slot)), Same(value))
        is_optional = span and any(isinstance(form, MaybeForm) for form in wider.values())
        if is_optional and PEEL_OPTIONAL in s.demands and ("peel", site) not in s.demands:
            s.demand(("peel", site), otherwise="")
        if wider == forms:
            break
        forms = wider
    else:
        s.demand(*remedies, otherwise="the types in this loop do not settle")
    joints = carried | {slot: _joint(s, slot, form, remedies) for slot, form in leaving.items()}
    s.block += _copies(s, joints, entry)

    def edge_copies(edge: State) -> list[Stmt]:
        made: list[Stmt] = []
        for slot in (slot for slot in leaving if slot in edge):
            # A trip that does not assign it leaves what an earlier trip assigned.
            value = edge[slot]
            when, value = (value.present, value.value) if _may_be_unset(value) else (make.TRUE, value)
            moves = _copies(s, {slot: joints[slot]}, {slot: value})
            made += moves if when == make.TRUE else [If(when, tuple(moves))]
        return made + _copies(s, carried, edge)

    def copies(target: Target) -> list[list[Stmt]]:
        live = _edges_in(block, target)
        return [edge_copies(edge) if at in live else [] for at, edge in enumerate(target.edges)]

    trip = _landed(s, block, onward, copies(onward))
    trip = with_copies(trip, out.label, copies(out))
    whole = For(position, span.start, span.stop, span.step, trip) if span else While(trip)
    s.block += without_exits((whole,), out.label, lambda: s.names.fresh(BOOL, "done"))
    if not span and not _edges_in(block, out):
        raise Diverged
    s.state = entry | _values(joints)
    if span and edges:
        _forget_starting_kinds(s, span, {slot: [edge[slot] for edge in edges] for slot in carried})


def _first_trip(s: Builder, carried: dict[Slot, _Joint], entry: State, position: Var, span: Range | None) -> list[Stmt]:
    return [*_copies(s, carried, entry), Assign(position, span.start if span else make.ZERO)]


def _forget_starting_kinds(s: Builder, span: Range, at_edges: dict[Slot, list[Value]]) -> None:
    """After `total = 0` and at least one trip of `total += x[i]`, it can no longer be the int that it started as."""
    runs = make.below(span.start, span.stop) if span.step > 0 else make.below(span.stop, span.start)
    for slot, values in at_edges.items():
        after, found = s.state[slot], [number for value in values if (number := as_number(value))]
        if isinstance(after, Number) and len(found) == len(values):
            form = NumberForm(frozenset().union(*(number.kinds for number in found)))
            # A guard is worth its risk only where it takes work out of a loop.
            if form.kinds < after.kinds and form.storage == after.expr.type and s.ranges.holds(runs, bool(s.loops)):
                s.state[slot] = form.value(iter([after.expr, after.tag]))
