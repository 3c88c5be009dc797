"""Walks a program, and writes each loop and branch either in lanes or as it was."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch

from speedwell.compiler.analysis.effects import breaks_out
from speedwell.compiler.ir import make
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
from speedwell.compiler.tensors.emit import joins
from speedwell.compiler.tensors.emit.joins import Layout
from speedwell.compiler.tensors.emit.lanes import NOTHING, ROOT, Batch, Lanes, Scope, Walk, subscripted
from speedwell.compiler.tensors.emit.numbers import value_of
from speedwell.compiler.tensors.emit.operations import operation
from speedwell.compiler.tensors.nodes import Family, Op, Pick, TensorType, dtype_of, has_grad, picks_of, sample_of
from speedwell.compiler.tensors.passes.dependence import CannotBatch, Plan, Sequential, base_of, plan_of, writes
from speedwell.compiler.tensors.passes.prepare import Extend, declared, rewritten, without_break

CHUNK_ELEMENTS = 2**24
"""How many elements the values of one chunk of trips may have together."""
_MAY_RAISE = frozenset({"floor_divide", "remainder", "wrap", "floordiv", "mod", "pow", "div", "fmod"})
_OnBreak = Callable[[], None] | None


def walk(b: Batch, block: Block, on_break: _OnBreak = None) -> bool:
    """Whether the end of the block can be reached."""
    for stmt in block:
        match stmt:
            case Assign(target, value):
                _assign(b, target, value)
            case Check(condition, reason):
                b.require(value_of(b, condition), reason)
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
    found = operation(b, value, target) if isinstance(value, Op) else value_of(b, value, target.stem)
    if b.scope is not ROOT and isinstance(value, Var | Load):
        b.copied |= {part for part in subexpressions(value) if isinstance(part, Var) and part in b.facts.written}
    if b.scope is not ROOT and isinstance(value, Op) and value.aliases and value.family != Family.READ:
        b.copied |= {base_of(value)} & b.facts.written
    if b.scope is not ROOT and target in b.facts.targets:
        if not isinstance(value, Op) or value.aliases:
            raise CannotBatch("it stores to a tensor that something else holds too")
        found = b.laned(found, target.type)
        source = f"every_lane({found}, {b.scope.shape})"
        source = f"within_memory({source}).clone(memory_format=torch.contiguous_format)"
        found = Lanes(b.code.let(source, target.stem, shared=False), b.scope, found.lengths, writable=True)
        b.copied -= b.facts.sharing(target)
    b.values[target] = found


def _append(b: Batch, stmt: Append) -> None:
    value = value_of(b, stmt.value)
    if b.scope is ROOT and not isinstance(stmt, Extend):
        b.code.line(f"{b.values[stmt.list]}.append({value})")
        b.code.forget(b.values[stmt.list].source)
        return
    if b.scope is not ROOT:
        is_row = any(var.type == List(stmt.list.type) for var in b.facts.sharing(stmt.list))
        rows = [stmt.list] * is_row + [stmt.value] * isinstance(stmt.value.type, List)
        if not b.facts.finished_rows.issuperset(rows) or value == NOTHING:
            raise CannotBatch("a list inside a list is shared between trips, or changes there")
        b.copied |= {stmt.value} & b.facts.written  # type: ignore[arg-type]
        value = b.laned(value, stmt.value.type)
    if not isinstance(stmt, Extend):
        value = b.here(subscripted(value, [*b.scope.colons, "None"]), "", value.lengths)
    joins.add_rows(b, stmt.list, value)


def _changed(b: Batch, block: Block) -> list[Var]:
    """The variables to which it may give other values. In lanes, appending to a list is that."""
    lists = [stmt.list for stmt in statements(block) if isinstance(stmt, Append) and b.scope is not ROOT]
    return list(dict.fromkeys([*assigned(block), *lists]))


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
    for arm, test in zip(blocks(stmt), (f"{condition}", f"~{condition}"), strict=True):
        subset = b.code.let(f"Subset({test}, {b.scope.shape})", "lanes") if arm else ""
        changed = [var for var in _changed(b, arm) if var in results]
        for var in results.keys() - changed:
            constants[var].append(before[var].source)
        if not arm:
            continue
        start = len(b.code.suites[-1].lines)
        b.values = dict(before)
        with b.code.within(b.code.open(f"if {subset}.count:")), b.entered(Scope(b.scope, (f"{subset}.count",), subset)):
            walk(b, arm)
            parts = {}
            for var in changed:
                value = b.values.get(var, NOTHING)
                constants[var].append(value.source)
                parts[var] = Layout(True, joins.padded_axes(var, value, results[var])).names(b, var, value.loose)
            joins.commit(b, parts)
        names = [name.source for part in parts.values() for name in (part, *part.lengths.values())]
        b.code.suites[-1].lines[start:start] = [f"{name} = None" for name in names]
        for var, part in parts.items():
            old = joins.with_lengths(b, results[var], var.type, frozenset(part.lengths))
            results[var] = joins.merged(b, var, old, part, lambda a, c, more, at=subset: f"{at}.put({a}, {c}{more})")  # type: ignore[misc]
    for var, found in constants.items():
        if set(found) <= {"True", "False"}:
            results[var] = joins.chosen(b, var, condition, *map(Lanes, found))
    b.values = before | results


def _repeat(b: Batch, heading: str, body: Block) -> None:
    """A real loop. In lanes, each of its trips is one step of all the lanes."""
    before, outer = b.values, b.code.suites[-1]
    carried = [var for var in _changed(b, body) if var in before]
    in_lanes = b.scope is not ROOT
    layouts = {
        var: Layout.of(before[var]) | Layout(in_lanes and isinstance(var.type, List), frozenset()) for var in carried
    }
    start, done, taken = len(outer.lines), len(b.done), set(b.code.taken)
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
        layouts, b.code.taken = wider, set(taken)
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
            _in_lanes(b, search, plans[0])
            b.values = {var: value for var, value in b.values.items() if var in outer}
            return _in_lanes(b, rest, plans[1], may_be_empty=True)
        except Sequential as reason:
            b.refusals.setdefault(loop.var, str(reason))
    start, stop = value_of(b, loop.start), value_of(b, loop.stop)
    if start.varies or stop.varies:
        position, count, body = _by_position(b, loop)
        loop, start, stop = For(position, make.ZERO, make.ZERO, 1, body), Lanes("0"), count
    b.values[loop.var] = Lanes(name := b.code.name(loop.var.stem or "k"), small=True)
    return _repeat(b, f"for {name} in range({start}, {stop}{f', {loop.step}' * (loop.step != 1)}):", loop.body)


def _count(loop: For) -> Expr:
    size = abs(loop.step)
    distance = minus(loop.stop, loop.start) if loop.step > 0 else minus(loop.start, loop.stop)
    return make.apply("floor_divide", plus(distance, size - 1), size)


def _by_position(b: Batch, loop: For) -> tuple[Var, Lanes, Block]:
    """The same loop counted from 0, as far as in its longest lane."""
    position, own = b.names.fresh(INT, "trip" if loop.start != make.ZERO else loop.var.stem), b.names.fresh(INT)
    b.values[own] = count = b.lifted(
        value_of(b, b.facts.form(_count(loop)).expr() if _is_visible(b, loop) else _count(loop))
    )
    body = (Assign(loop.var, plus(loop.start, times(position, loop.step))), *loop.body)
    if not count.varies:
        return position, count, body
    return position, Lanes(b.let(f"int({count}.max())", "longest")), (If(make.below(position, own), body),)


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
    if b.scope is not ROOT or loop.var in b.chunked or total * 4 < CHUNK_ELEMENTS or loop.step < 0:
        return False
    b.chunked.add(loop.var)
    stride = loop.step * 2 ** max(0, math.ceil(math.log2(CHUNK_ELEMENTS * count / total)))
    first = b.names.fresh(INT, "first")
    b.values[first] = Lanes(name := b.code.name("first"), small=True)
    chunk = replace(loop, start=first, stop=make.apply("minimum", plus(first, stride), loop.stop))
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

    if may_be_empty or b.repeating or isinstance(body[0], If):
        _either(b, f"{count} > 0", [run, lambda: True], [var for var in _changed(b, loop.body) if var in b.values])
    else:
        run()


def _trips(b: Batch, loop: For, plan: Plan, position: Var, count: Lanes, body: Block) -> None:
    """Each lane gets accumulators and lists of its own, which are joined afterwards."""
    before, scope = b.values, Scope(b.scope, (*b.scope.extents, count.source))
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
    prizes = {prize: contest for contest in plan.contests for prize in contest.prizes}
    b.values = (
        before
        | dict.fromkeys([*(plan.latest.keys() - prizes), *plan.lists], NOTHING)
        | {flags[var]: Lanes("False") for var in plan.latest}
    )
    b.values |= {var: Lanes(joins.UNITS[fold], loose=True) for var, fold in plan.folds.items() if fold in joins.UNITS}
    with b.entered(scope):
        trips = b.here(f"trips({scope.shape}, {b.device})", position.stem or "k")
        b.code.checks.add(trips.source)
        b.values[position] = replace(trips, walk=Walk(scope, "0", 1), small=True)
        walk(b, rewritten(body, flagged))
        after = {var: b.laned(b.values[var], var.type) for var in plan.lists}
    after, b.values, b.claims, b.contested = b.values | after, before, claims, contested
    for var, fold in plan.folds.items():
        before[var] = joins.folded(b, var, fold, after[var], scope)
    winners = {each: joins.winner(b, each, after[each.best], after[flags[each.best]], scope) for each in plan.contests}
    for var in plan.latest:
        before[var] = joins.latest(
            b, var, after[var], winners[prizes[var]] if var in prizes else after[flags[var]], scope
        )
    for var in plan.lists:
        joins.extended(b, var, after[var], scope)
