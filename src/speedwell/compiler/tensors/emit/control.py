"""Walks a program, and writes each loop and branch either in lanes or as it was."""

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch

from speedwell.compiler.analysis.effects import breaks_out
from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Library
from speedwell.compiler.ir.linear import minus, plus, times
from speedwell.compiler.ir.nodes import (
    Append,
    Assign,
    Block,
    Break,
    Check,
    Const,
    Expr,
    For,
    If,
    Load,
    Map,
    Stmt,
    Store,
    Var,
    While,
)
from speedwell.compiler.ir.primitives import PRIMITIVES
from speedwell.compiler.ir.types import BOOL, INT, List
from speedwell.compiler.ir.walk import assigned, blocks, statements, subexpressions
from speedwell.compiler.tensors.emit import joins, lists
from speedwell.compiler.tensors.emit.joins import Layout
from speedwell.compiler.tensors.emit.lanes import NOTHING, ROOT, Batch, Lanes, OutOfOrder, Scope, Walk, subscripted
from speedwell.compiler.tensors.emit.numbers import value_of
from speedwell.compiler.tensors.emit.operations import operation
from speedwell.compiler.tensors.nodes import (
    Family,
    Op,
    Pick,
    TensorType,
    dtype_of,
    has_grad,
    picks_of,
    rank_of,
    sample_of,
)
from speedwell.compiler.tensors.passes.dependence import (
    CannotBatch,
    Plan,
    Sequential,
    base_of,
    operations,
    plan_of,
    writes,
)
from speedwell.compiler.tensors.passes.pairs import is_over_pairs
from speedwell.compiler.tensors.passes.prepare import Extend, declared, rewritten, without_break

CHUNK_ELEMENTS = 2**24
"""How many elements the values of one chunk of trips may have together."""
SMALL_CHUNK_ELEMENTS = 2**20
"""Quicker on one core, and perhaps not on many."""
_MAY_RAISE = frozenset({"floor_divide", "remainder", "wrap", "floordiv", "mod", "pow", "div", "fmod"})
_OnBreak = Callable[[], None] | None


@dataclass(frozen=True)
class _WithinOwnTrips(If):
    """Keeps each lane to its own number of trips. The longest lane always takes it."""


def walk(b: Batch, block: Block, on_break: _OnBreak = None) -> bool:
    """Whether the end of the block can be reached."""
    for stmt in block:
        match stmt:
            case Assign(target, value):
                _assign(b, target, value)
            case Check(condition, reason):
                b.require(value_of(b, condition), re.sub(r"^\S+:\d+: ", "", reason) if b.plain else reason)
            case Append():
                _append(b, stmt)
            case Store(items, (position,), value) if b.scope is ROOT and isinstance(items.type, List):
                b.code.line(f"{b.values[items]}[{value_of(b, position)}] = {value_of(b, value)}")
                b.code.forget(b.values[items].source)
            case If():
                if not _branch(b, stmt, on_break):
                    return False
            case For():
                _for(b, stmt)
            case While():
                _repeat(b, "while True:", stmt.body)
            case Break() if on_break:
                on_break()
                b.code.line("break")
                return False
            case Break():
                raise CannotBatch("a loop inside it ends at a different point on each trip")
            case _:
                raise CannotBatch("it stores to a list or a NumPy array")
    return True


def _assign(b: Batch, target: Var, value: Expr) -> None:
    if isinstance(value, Op | Map | Load) and getattr(value, "name", "") != "number":
        b.code.place = b.program.origins.places.get(target.number, b.code.place)
    found = operation(b, value, target) if isinstance(value, Op) else value_of(b, value, target.stem)
    if b.scope is not ROOT and isinstance(value, Var | Load):
        b.copied |= {part for part in subexpressions(value) if isinstance(part, Var) and part in b.facts.written}
    if b.scope is not ROOT and isinstance(value, Op) and value.aliases and value.family != Family.READ:
        b.copied |= {base_of(value)} & b.facts.written
    if b.scope is not ROOT and target in b.facts.targets:
        if not isinstance(value, Op) or value.aliases:
            raise CannotBatch("it stores to a tensor that something else holds too")
        found = b.laned(found, target.type)
        source = (
            f"within_memory({b.everywhere(found, rank_of(target.type))}).clone(memory_format=torch.contiguous_format)"
        )
        name = b.code.let(source, target.stem, shared=False)
        found = Lanes(name, b.scope, found.lengths, writable=True, full=b.scope.axes)
        b.copied -= b.facts.sharing(target)
    if _is_one_zero(value) and target not in b.facts.written:
        b.zeros.add((found.source, dtype_of(target.type)))
    b.values[target] = found


def _is_one_zero(value: Expr) -> bool:
    """As a sum often starts."""
    if not isinstance(value, Op) or not isinstance(value.type, TensorType) or value.type.rank or value.type.grad:
        return False
    is_made = value.callee in (Library("torch", "tensor"), Library("torch", "zeros"))
    return is_made and all(isinstance(arg, Const) for arg in value.args) and bool(value.type.sample == 0)


def _append(b: Batch, stmt: Append) -> None:
    value = value_of(b, stmt.value)
    if b.scope is ROOT and not isinstance(stmt, Extend):
        lists.append(b, stmt.list, value)
        return
    if b.scope is not ROOT:
        is_row = any(var.type == List(stmt.list.type) for var in b.facts.sharing(stmt.list))
        rows = [stmt.list] * is_row + [stmt.value] * isinstance(stmt.value.type, List)
        if not b.facts.finished_rows.issuperset(rows) or value == NOTHING:
            raise CannotBatch("a list inside a list is shared between trips, or changes there")
        b.copied |= {stmt.value} & b.facts.written  # type: ignore[arg-type]
        value = b.laned(value, stmt.value.type)
    if stmt.list in b.filled_at_once:
        if value.lengths or b.repeating != b.filled_at_once[stmt.list]:
            raise OutOfOrder(stmt.list)
        last = b.scope.depth - 1
        flat = b.everywhere(value, rank_of(stmt.value.type)) + f".flatten(0, {last})" * bool(last)
        lists.extend(b, stmt.list, Lanes(b.let(flat)))
        return
    if not isinstance(stmt, Extend):
        item, value = (
            value,
            replace(b.here(subscripted(value, [*b.scope.colons, "None"]), "", value.lengths), full=value.full),
        )
        b.lone_items[value.source] = item
    joins.add_rows(b, stmt.list, value)


def _changed(b: Batch, block: Block) -> list[Var]:
    """The variables to which it may give other values. In lanes, appending to a list is that."""
    appended = [stmt.list for stmt in statements(block) if isinstance(stmt, Append) and b.scope is not ROOT]
    return list(dict.fromkeys([*assigned(block), *(items for items in appended if items not in b.filled_at_once)]))


def _joined(b: Batch, stmt: If) -> list[Var]:
    """The variables that outlive a branch."""
    then, otherwise = _changed(b, stmt.then), _changed(b, stmt.otherwise)
    return [var for var in dict.fromkeys(then + otherwise) if var in b.values or (var in then and var in otherwise)]


def _branch(b: Batch, stmt: If, on_break: _OnBreak) -> bool:
    condition = b.lifted(value_of(b, stmt.condition))
    if condition.source in ("True", "False"):
        return walk(b, stmt.then if condition.source == "True" else stmt.otherwise, on_break)
    if not condition.varies:
        arms = [lambda arm=arm: walk(b, arm, on_break) for arm in blocks(stmt)]
        return _either(b, condition.source, arms, _joined(b, stmt))
    if _is_harmless(b, (*stmt.then, *stmt.otherwise)):
        _masked(b, stmt, condition)
    else:
        _narrowed(b, stmt, condition)
    return True


def _either(b: Batch, condition: str, arms: list[Callable[..., bool]], joined: list[Var]) -> bool:
    """A real `if`, for a condition that all lanes share."""
    before, ends = b.values, []
    for heading, arm in zip((f"if {condition}:", "else:"), arms, strict=True):
        b.values, suite = dict(before), b.code.open(heading)
        with b.code.within(suite), b.entered(b.scope):
            if arm():
                ends.append((suite, b.values))
    joints = {}
    for var in joined:
        values = [end.get(var, NOTHING) for _, end in ends]
        joints[var] = Layout.of(*values).names(b, var, any(value.loose for value in values))
        joints[var] = replace(joints[var], small=all(value.small for value in values))
    for suite, b.values in ends:
        with b.code.within(suite):
            joins.commit(b, joints)
    b.values = before | joints
    return bool(ends)


def _is_harmless(b: Batch, block: Block) -> bool:
    """Whether lanes may run it that never did: it cannot fail, and changes neither memory nor gradients."""

    def harmless(node: Stmt | Expr) -> bool:
        match node:
            case Op(family=Family.READ):
                known = (
                    kind == Pick.ALL
                    or all(isinstance(arg, Const) for arg in args)
                    or (node.args[0], axis, *args) in b.indexed
                    for axis, (kind, args) in enumerate(picks_of(node))
                )
                return all(known) and not b.values.get(base_of(node), NOTHING).lengths
            case Op(family=Family.MAP):
                if has_grad(node.type):
                    return False
                return dtype_of(node.type).is_floating_point or node.name not in _MAY_RAISE
            case Op():
                return node.family in (Family.ITEM, Family.HOLD)
            case Map(op):
                return op not in _MAY_RAISE and (not PRIMITIVES[op].fails or op == "checked_add") and "." not in op
            case Assign(target, value):
                return target not in b.facts.targets and all(map(harmless, subexpressions(value)))
            case If(condition):
                return all(map(harmless, subexpressions(condition)))
        return isinstance(node, Expr) and not isinstance(node, Load)

    return all(map(harmless, statements(block)))


def _masked(b: Batch, stmt: If, condition: Lanes) -> None:
    joined, before, ends = _joined(b, stmt), b.values, []
    for arm in blocks(stmt):
        b.values = dict(before)
        with b.entered(b.scope):
            walk(b, arm)
        ends.append(b.values)
    b.values = before
    for var in joined:
        then, otherwise = (end.get(var, NOTHING) for end in ends)
        before[var] = then if then == otherwise else joins.chosen(b, var, condition, then, otherwise)


def _narrowed(b: Batch, stmt: If, condition: Lanes) -> None:
    """Each arm runs on the lanes that take it, and not at all if there are none."""
    joined, before = _joined(b, stmt), b.values
    everywhere = set(assigned(stmt.then)) & set(assigned(stmt.otherwise)) - set(before)
    results = {var: NOTHING if var in everywhere else before[var] for var in joined}
    constants: dict[Var, list[str]] = {var: [] for var in joined}

    def run(arm: Block, subset: Scope, changed: list[Var]) -> bool:
        b.values, parts = dict(before), {}
        with b.entered(subset):
            walk(b, arm)
            for var in changed:
                value = b.values.get(var, NOTHING)
                constants[var].append(value.source)
                parts[var] = joins.with_lengths(b, value, var.type, joins.padded_axes(var, value, results[var]))
        b.values = before | results | {var: joins.overlaid(b, var, subset, results[var], parts[var]) for var in changed}
        unsure.update(var for var in changed if parts[var].optional)
        return True

    unsure = set[Var]()
    for arm, negation in zip(blocks(stmt), ("", "~"), strict=True):
        changed = [var for var in _changed(b, arm) if var in results]
        for var in results.keys() - changed:
            constants[var].append(before[var].source)
        if not arm:
            continue
        subset = b.narrowed(Lanes(b.let(f"{negation}{condition}"), b.scope, full=condition.full))
        b.values = before | results
        if isinstance(stmt, _WithinOwnTrips):
            run(arm, subset, changed)
        else:
            _either(b, subset.extents[0], [partial(run, arm, subset, changed), lambda: True], changed)
        results = {var: b.values[var] for var in results}
    results |= {var: replace(results[var], optional=False) for var in everywhere & results.keys() - unsure}
    for var, found in constants.items():
        if set(found) <= {"True", "False"}:
            results[var] = joins.chosen(b, var, condition, *map(Lanes, found))
    b.values = before | results


def _repeat(b: Batch, heading: str, body: Block) -> None:
    """A real loop. In lanes, each of its trips is one step of all the lanes."""
    before, outer = b.values, b.code.suites[-1]
    carried = [var for var in _changed(b, body) if var in before]
    in_lanes = b.scope is not ROOT
    layouts = {var: Layout.of(before[var]) | Layout(in_lanes and isinstance(var.type, List)) for var in carried}
    start, done = len(outer.lines), len(b.done)
    while True:
        wider = dict(layouts)

        def leave(wider: dict[Var, Layout] = wider) -> None:
            wider.update({var: wider[var] | Layout.of(b.values[var]) for var in carried})
            joins.commit(b, joints)  # noqa: B023

        b.values = dict(before)
        b.code.forget()
        joints = {var: layout.names(b, var, before[var].loose) for var, layout in layouts.items()}
        joins.commit(b, joints)
        b.code.forget()
        b.values |= joints
        b.repeating += 1
        with b.code.within(b.code.open(heading)), b.entered(b.scope):
            if walk(b, body, leave):
                leave()
        b.repeating -= 1
        if in_lanes and any(base_of(op) in before and b.facts.sharing(base_of(op)) & b.copied for op in writes(body)):
            raise CannotBatch("it stores to a tensor that something else holds too")
        if wider == layouts:
            break
        layouts = wider
        del outer.lines[start:], b.done[done:]
    b.code.forget()
    b.values = before | joints


def _for(b: Batch, loop: For) -> None:
    if loop.var not in b.options.kept:
        try:
            if not breaks_out(loop.body):
                return _in_lanes(b, loop, plan_of(loop, b.facts, b.values))
            first, *parts = without_break(loop, b.facts, b.names)
            outer = frozenset([*b.values, first.target])
            search, rest = (replace(part, body=declared(part.body, outer)) for part in parts)
            plans = [plan_of(part, b.facts, outer) for part in (search, rest)]
            walk(b, (first,))
            before = dict(b.values)  # the search may keep a running best, to know which indices to check
            _in_lanes(b, search, plans[0])
            b.values = before | {first.target: b.values[first.target]}
            return _in_lanes(b, rest, plans[1], may_be_empty=True)
        except Sequential as reason:
            b.refusals.setdefault(loop.var, str(reason))
    start, stop = value_of(b, loop.start), value_of(b, loop.stop)
    if start.varies or stop.varies:
        position, count, body = _by_position(b, loop)
        loop, start, stop = For(position, make.ZERO, make.ZERO, 1, body), Lanes("0"), count
    b.values[loop.var] = Lanes(name := b.code.name(loop.var.stem or "k"), small=True)
    bounds = f"{start}, {stop}, {loop.step}" if loop.step != 1 else f"{start}, {stop}".removeprefix("0, ")
    return _repeat(b, f"for {name} in range({bounds}):", loop.body)


def _count(loop: For) -> Expr:
    size = abs(loop.step)
    distance = minus(loop.stop, loop.start) if loop.step > 0 else minus(loop.start, loop.stop)
    return make.apply("floor_divide", plus(distance, size - 1), size)


def _by_position(b: Batch, loop: For) -> tuple[Var, Lanes, Block]:
    """The same loop counted from 0, as far as in its longest lane."""
    position, own = (
        b.names.fresh(INT, loop.var.stem if (loop.start, loop.step) == (make.ZERO, 1) else ""),
        b.names.fresh(INT),
    )
    is_known = isinstance(_count(loop), Var) or not _is_visible(b, loop)
    b.values[own] = count = b.lifted(value_of(b, _count(loop) if is_known else b.facts.form(_count(loop)).expr()))
    b.let(count.source, hint=f"{loop.var.stem or 'trip'}_count")
    body = (Assign(loop.var, plus(loop.start, times(position, loop.step))), *loop.body)
    if not count.varies:
        return position, count, body
    return (
        position,
        Lanes(b.let(f"int({count}.max())", hint="longest")),
        (_WithinOwnTrips(make.below(position, own), body),),
    )


def _is_visible(b: Batch, loop: For) -> bool:
    """Whether the simplest form of its length mentions only what has a value here."""
    return all(part in b.values for part in subexpressions(b.facts.form(_count(loop)).expr()) if isinstance(part, Var))


def _elements(b: Batch, block: Block, samples: dict[str, object]) -> int:
    """Roughly how many elements one run of the block makes, going by the captured inputs."""
    total = 0
    for stmt in block:
        if isinstance(stmt, For):
            count = max(1, sample_of(_count(stmt), b.facts.definitions, samples))
            middle = sample_of(stmt.start, b.facts.definitions, samples) + count // 2 * stmt.step
            total += count * _elements(b, stmt.body, samples | {stmt.var.name: middle})
        elif isinstance(stmt, Assign) and not getattr(stmt.value, "aliases", False):
            total += torch.numel(stmt.target.type.sample) if isinstance(stmt.target.type, TensorType) else 1
        else:
            total += sum(_elements(b, inner, samples) for inner in blocks(stmt))
    return total


def _in_chunks(b: Batch, loop: For) -> bool:
    """Writes a loop that is too large for one batch as a loop over batches."""
    samples = dict(b.program.samples)
    total, count = _elements(b, (loop,), samples), max(1, sample_of(_count(loop), b.facts.definitions, samples))
    room = SMALL_CHUNK_ELEMENTS if b.options.small_chunks else CHUNK_ELEMENTS
    b.most_elements = max(b.most_elements, total)
    if b.scope is not ROOT or loop.var in b.chunked or total * 4 < room or loop.step < 0:
        return False
    b.chunked.add(loop.var)
    stride = loop.step * 2 ** max(0, math.ceil(math.log2(room * count / total)))
    b.chunk_starts.add(first := b.names.fresh(INT, "first"))
    b.values[first] = Lanes(name := b.code.name("first"), small=True)
    chunk = replace(loop, start=first, stop=plus(first, make.apply("minimum", stride, minus(loop.stop, first))))
    _repeat(b, f"for {name} in range({value_of(b, loop.start)}, {value_of(b, loop.stop)}, {stride}):", (chunk,))
    return True


def _in_lanes(b: Batch, loop: For, plan: Plan, may_be_empty: bool = False) -> None:
    if _in_chunks(b, loop):
        return
    position, count, body = _by_position(b, loop)

    def run() -> bool:
        b.batched.append(loop)
        _trips(b, loop, plan, position, count, body)
        b.done.append(b.batched.pop())
        return True

    is_sure = _has_trips(b, loop) or (count.source.isdigit() and count.source != "0")
    is_tested = may_be_empty or b.repeating or isinstance(body[0], If) or (b.plain and not _must_fill(b, plan))
    if is_tested and not (is_sure and not may_be_empty):
        _either(b, f"{count} > 0", [run, lambda: True], [var for var in _changed(b, loop.body) if var in b.values])
        return
    if b.plain and not is_sure:
        b.code.require(f"{count} > 0", "an empty list is joined")
    run()


def _has_trips(b: Batch, loop: For) -> bool:
    """By the way in which it was made. Its number of trips is limited too."""
    return loop.start in b.chunk_starts or is_over_pairs(loop, b.facts)


def _must_fill(b: Batch, plan: Plan) -> bool:
    """Whether it alone fills a list that is then joined, so that without trips there is nothing to join."""
    joined = {base_of(op) for _, op in operations(b.program.body) if op.family == Family.COLLECT and op.name != "rows"}
    appends = Counter(stmt.list for stmt in statements(b.program.body) if isinstance(stmt, Append))
    return any(items in joined and appends[items] == 1 for items in plan.lists)


def _require_trips(b: Batch, loop: For, scope: Scope) -> None:
    """That there are some, and not too many. One line serves a whole nest, if its sizes are known from the start."""
    if b.plain or (scope.depth == 1 and _has_trips(b, loop)):
        return
    text, earlier = f"require_trips({', '.join(scope.extents)})", b.trip_checks.pop(b.scope, None)
    if earlier and earlier in b.code.suites[-1].lines and _is_input_size(b, scope.extents[-1]):
        earlier.text, b.trip_checks[scope] = text, earlier
    else:
        b.trip_checks[scope] = b.code.line(text)


def _is_input_size(b: Batch, count: str) -> bool:
    inputs = {b.values[var].source for var in b.program.inputs}
    return set(re.findall(r"[^\W\d]\w*", count)) - {"len", "shape"} <= inputs


def _filled_at_once(b: Batch, loop: For, plan: Plan) -> dict[Var, int]:
    """Lanes are in the order of their trips, however they are nested and narrowed. So are the items of one `append`."""
    if b.scope is not ROOT or b.plain:
        return b.filled_at_once
    appends = [stmt for stmt in statements(loop.body) if isinstance(stmt, Append)]
    counts = Counter(stmt.list for stmt in appends)
    single = (stmt.list for stmt in appends if type(stmt) is Append and not isinstance(stmt.value.type, List))
    return {items: b.repeating for items in single if counts[items] == 1 and items in {*plan.lists} - b.options.by_lane}


def _copied_from(var: Var, body: Block) -> frozenset[Var]:
    """The variables for which the body computes the values that end up in this one."""
    assignments = [stmt for stmt in statements(body) if isinstance(stmt, Assign)]
    chain = [var]
    for each in chain:
        chain += {s.value for s in assignments if s.target == each and isinstance(s.value, Var)}.difference(chain)
    return frozenset(s.target for s in assignments if s.target in chain and not isinstance(s.value, Var))


def _trips(b: Batch, loop: For, plan: Plan, position: Var, count: Lanes, body: Block) -> None:
    """Each lane gets accumulators and lists of its own, which are joined afterwards."""
    stem = "pair" if is_over_pairs(loop, b.facts) else position.stem or "trip"
    before, scope = b.values, Scope(b.scope, (*b.scope.extents, count.source), stems=(*b.scope.stems, stem))
    _require_trips(b, loop, scope)
    filled, b.filled_at_once = b.filled_at_once, _filled_at_once(b, loop, plan)
    plan = replace(plan, lists=[items for items in plan.lists if items not in b.filled_at_once])
    flags: dict[Expr, Var] = {
        var: b.names.fresh(BOOL) for chain in plan.latest.values() for var in sorted(chain, key=repr)
    }

    def flagged(stmt: Stmt) -> Block:
        """Beside each variable goes whether this trip has assigned it."""
        if isinstance(stmt, Assign) and stmt.target in flags:
            return stmt, Assign(flags[stmt.target], flags.get(stmt.value, make.TRUE))
        return (stmt,)

    claims, contested = dict(b.claims), dict(b.contested)
    for base in plan.contested:
        b.contested.setdefault(base, b.repeating)
        if base not in b.claims and sum(base_of(op) == base for op in writes(body)) > 1:
            b.claims[base] = b.code.let(
                f"torch.full_like({before[base]}, -1, dtype=torch.int64)", "claims", shared=False
            )
    b.plans[scope] = plan
    prizes = {prize: contest for contest in plan.contests for prize in contest.prizes}
    b.values = (
        before
        | dict.fromkeys([*(plan.latest.keys() - prizes), *plan.lists], NOTHING)
        | {flags[var]: Lanes("False") for var in plan.latest}
    )
    units = {var: joins.UNITS[fold] for var, fold in plan.folds.items() if fold in joins.UNITS}
    b.values |= {var: Lanes(unit, loose=True, small=var.type == INT) for var, unit in units.items()}
    accumulators = b.code.accumulators
    b.code.accumulators |= {var.stem for var in units if var.stem}
    with b.entered(scope):
        trips = subscripted(f"torch.arange({count}, device={b.device})", ["None"] * (scope.depth - 1))
        name = b.code.let(trips, position.stem, shared=False, hint="trip")
        b.values[position] = Lanes(name, scope, walk=Walk(scope, "0", 1), small=True, full=frozenset({scope.depth - 1}))
        if isinstance(first := body[0], _WithinOwnTrips):
            walk(b, (replace(first, then=rewritten(first.then, flagged)),))
        else:
            walk(b, rewritten(body, flagged))
        after = {var: b.laned(b.values[var], var.type) for var in plan.lists}
    b.code.accumulators, b.filled_at_once = accumulators, filled
    after, b.values, b.claims, b.contested = b.values | after, before, claims, contested
    for var, fold in plan.folds.items():
        steps = (b.program.origins.places.get(step.number) for step in assigned(body) if step.stem == var.stem != "")
        b.code.place = next(filter(None, steps), b.code.place)
        before[var] = joins.folded(b, var, fold, after[var], scope)
    winners = {each: joins.winner(b, each, after[each.best], after[flags[each.best]], scope) for each in plan.contests}
    results: dict[object, Lanes] = {}
    for var in plan.latest:
        won = winners[prizes[var]] if var in prizes else ""
        # Two names for one tensor stay so.
        earlier = "" if after[flags[var]].source == "True" and not won else before[var].source
        twin = _copied_from(var, body), var.type, after[var].source, after[flags[var]].source, earlier, won
        if twin not in results:
            results[twin] = joins.latest(b, var, after[var], after[flags[var]], scope, won)
        before[var] = results[twin]
    for var in plan.lists:
        joins.extended(b, var, after[var], scope)
