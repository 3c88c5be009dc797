"""Items of arrays and lists are read and assigned as elements of a tensor, which lanes can do at once.

Example: `lists_as_tensors`, given labels=torch.tensor([0, 2, 2]), n=3

    counts = [0.0] * n
    for i in range(len(labels)):
        counts[labels[i].item()] += 1
    return counts

Result:

      for t1 in range(0, n, 1):
          counts.append(0.0)
    + t2 = pure rows(counts)
      for i in range(0, labels.shape[0], 1):
          t3 = pure read(labels, i)
          t4 = pure plain_number(t3)
    -     t5 = len(counts)
    +     t5 = t2.shape[0]
          check less(t4, t5)
          check less_equal(subtract(0, t5), t4)
    -     t6 = wrap(t4, t5)
    -     t7 = counts[t6]
    -     t8 = add(t7, 1.0)
    -     t9 = len(counts)
    +     t9 = t2.shape[0]
          check less(t4, t9)
          check less_equal(subtract(0, t9), t4)
          t10 = wrap(t4, t9)
    -     counts[t10] = t8
    +     t11 = effect write(t2, t10, 1.0)
    + counts = alloc()
    + counts.extend(t2)
      return counts
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Support, X
from speedwell.compiler.ir.nodes import (
    Alloc,
    Append,
    Assign,
    Block,
    Check,
    Const,
    Dim,
    Expr,
    For,
    Length,
    Load,
    Map,
    Stmt,
    Store,
    Var,
)
from speedwell.compiler.ir.types import INT, List, Scalar
from speedwell.compiler.ir.walk import (
    Names,
    assigned,
    blocks,
    children,
    map_blocks,
    map_children,
    map_operands,
    statements,
)
from speedwell.compiler.tensors.nodes import Family, Op, dtype_of
from speedwell.compiler.tensors.passes.dependence import Facts, is_independent, used, writes
from speedwell.compiler.tensors.passes.prepare import Extend, rewritten, without_unused
from speedwell.compiler.tensors.passes.writing import Writer

Places = Mapping[Var, tuple[Var, tuple[Expr, ...]]]
"""For an array or a list, the tensor that holds it and its index there."""
_SMALL = 2**31
_READING = (Family.READ, Family.ITEM, Family.POSITION)


def _placed(places: Places, items: Var, index: tuple[Expr, ...]) -> tuple[Var, tuple[Expr, ...]]:
    base, outer = places[items]
    return base, (*outer, *index)


def _length(places: Places, items: Var) -> Dim:
    return Dim(places[items][0], len(places[items][1]))


def _increments(block: Block, places: Places, facts: Facts) -> Iterator[tuple[Stmt, Expr]]:
    """Each `a[i] += x`, with its `x`."""
    loads: dict[Expr, Load] = {}

    def spelled_out(expr: Expr) -> Expr:
        """Through whatever gives the same each time."""
        found = facts.definitions.get(expr, expr) if isinstance(expr, Var) else expr
        if isinstance(found, Length) and found.list in places:
            return _length(places, found.list)
        is_read = isinstance(found, Load) or (isinstance(found, Op) and found.family in _READING)
        is_steady = is_read and children(found)[0] not in changed and expr in recent
        return map_children(found, spelled_out) if isinstance(found, Map) or is_steady else expr

    def place(items: Var, index: tuple[Expr, ...]) -> list[Expr]:
        base, whole = _placed(places, items, index)
        return [base, *map(spelled_out, whole)]

    changed, recent = facts.changed_by(block), set(assigned(block))
    for stmt in block:
        if isinstance(stmt, Assign) and isinstance(stmt.value, Load) and stmt.value.array in places:
            loads[stmt.target] = stmt.value
        total = facts.definitions.get(stmt.value) if isinstance(stmt, Store) and isinstance(stmt.value, Var) else None
        if isinstance(stmt, Store) and isinstance(total, Map) and total.op in ("add", "wrapping_add", "checked_add"):
            earlier = loads.get(total.args[0])
            if (
                earlier
                and stmt.array in places
                and place(earlier.array, earlier.index) == place(stmt.array, stmt.index)
            ):
                yield stmt, total.args[1]
        if any(isinstance(inner, Store) for inner in statements([stmt])) or writes([stmt]):
            loads.clear()
        for inner in blocks(stmt):
            yield from _increments(inner, places, facts)


def with_writes(body: Block, places: Places, facts: Facts, names: Names) -> Block:
    increments, w = dict(_increments(body, places, facts)), Writer(names)

    def reading(expr: Expr) -> Expr:
        match expr := map_children(expr, reading):
            case Load(items, index) if items in places and isinstance(expr.type, Scalar):
                return w.read(*_placed(places, items, index), expr.type)
            case Length(items) if items in places:
                return _length(places, items)
        return expr

    def changed(stmt: Stmt) -> Block:
        with w.nested() as result:
            if isinstance(stmt, Store) and stmt.array in places:
                amount, index = increments.get(stmt), tuple(map(reading, stmt.index))
                value = reading(amount or stmt.value)
                if amount and amount.type == INT and isinstance(stmt.array.type, List):
                    is_small = make.every([make.below(-_SMALL, value), make.below(value, _SMALL)])
                    result.append(Check(is_small, "an integer may need more than 64 bits"))
                w.write(*_placed(places, stmt.array, index), value, "add" if amount else "set")
            else:
                result.append(map_operands(stmt, reading))
        return tuple(result)

    return rewritten(body, changed)


def lists_as_tensors(body: Block, names: Names) -> Block:
    """For the length of each loop that this lets run at once."""
    facts = Facts(body)
    others = rewritten(body, lambda s: () if isinstance(s, Append) and isinstance(s.value, Var | Const) else (s,))
    only_appended = facts.finished_rows - used(others)

    def walk(block: Block, outer: set[Var]) -> Block:
        result: list[Stmt] = []
        for stmt in block:
            visible = outer | {each.target for each in result if isinstance(each, Assign)}
            if isinstance(stmt, For) and (found := _around(stmt, visible - only_appended, facts, names)):
                result += found
            else:
                result.append(map_blocks(stmt, lambda inner, visible=visible: walk(inner, visible)))  # type: ignore[misc]
        return tuple(result)

    return walk(body, set())


def _holds_numbers(items: Var) -> bool:
    item = items.type.element if isinstance(items.type, List) else None
    return isinstance(item.element if isinstance(item, List) else item, Scalar)


def _around(loop: For, visible: set[Var], facts: Facts, names: Names) -> Block | None:
    stores = [stmt for stmt in statements(loop.body) if isinstance(stmt, Store)]
    stored = {var for store in stores for var in facts.sharing(store.array)}
    lists = sorted(stored & visible, key=lambda var: var.name)
    if not lists or not all(_holds_numbers(items) and len(facts.sharing(items) & visible) == 1 for items in lists):
        return None
    w, places = Writer(names), dict[Var, tuple[Var, tuple[Expr, ...]]]()
    for items in lists:
        base = w.stacked(items)
        if dtype_of(base.type) == torch.int64:
            base = w.bind(Op(Support("small_integers")(X), (base,), family=Family.MAP, of=base.type))
        places[items] = base, ()
        for row in facts.sharing(items) - {items}:
            if isinstance(made := facts.definitions.get(row), Load) and made.array == items:
                places[row] = places[items][0], made.index
            elif row not in facts.finished_rows:
                return None
    if not all(isinstance(store.value.type, Scalar) for store in stores):
        return None
    body = with_writes(loop.body, places, facts, names)
    body = rewritten(
        body, lambda stmt: () if isinstance(stmt, Assign) and stmt.target in places.keys() - lists else (stmt,)
    )
    body = without_unused(body, visible | (used(body) - set(assigned(body))))
    w.block.append(loop := replace(loop, body=body))
    if (used(body) | set(assigned(body))) & set(places) or not is_independent(loop, Facts(tuple(w.block)), visible):
        return None
    for items in lists:
        w.block += [Assign(items, Alloc((), of=items.type)), Extend(items, places[items][0])]
    return tuple(w.block)
