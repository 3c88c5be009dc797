"""The NumPy arrays that a loop over tensors makes or fills become tensors until the region ends.

An operation on whole arrays becomes a loop that collects its elements, which is then batched like any other.

Example: `arrays_as_tensors`, given x=torch.rand(5, 3)

    out = np.zeros(len(x))
    for i in range(len(x)):
        out[i] = x[i].sum().item()
    return out

Result:

    - out = [0.0 for k < x.shape[0]]
    + out = pure torch.full((x.shape[0],), 0.0, dtype=torch.float64)
      i = False
      i2 = 0
      ...
          t1 = pure t2.sum(dim=-1)
          t3 = pure plain_number(t1)
    -     out[i3] = t3
    +     t4 = effect write(out, i3, t3)
          i = True
          i2 = i3
"""

from collections.abc import Callable
from dataclasses import replace

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Library, Method, Support, X, operands
from speedwell.compiler.ir.nodes import (
    Alloc,
    Append,
    Assign,
    Axis,
    Block,
    Build,
    Const,
    Expr,
    Fill,
    For,
    If,
    Load,
    Map,
    Program,
    Reduce,
    Reshape,
    Stmt,
    Store,
    Stride,
    Var,
    View,
)
from speedwell.compiler.ir.types import Array, List, Type
from speedwell.compiler.ir.walk import (
    Names,
    assigned,
    map_blocks,
    map_children,
    map_operands,
    rename,
    statements,
    subexpressions,
    substitute,
)
from speedwell.compiler.tensors.nodes import READ, ROWS, Family, Op, Pick, dtype_of
from speedwell.compiler.tensors.passes.dependence import CannotBatch, Facts
from speedwell.compiler.tensors.passes.stores import with_writes
from speedwell.compiler.tensors.passes.writing import Writer, tensor_like

_REDUCTIONS = {"min": "amin", "max": "amax"}


def _converted(of: Type) -> Type:
    return tensor_like(of) if isinstance(of, Array) else List(_converted(of.element)) if isinstance(of, List) else of


def arrays_as_tensors(program: Program) -> Program:
    names = Names(program)
    stored = {stmt.array for stmt in statements(program.body) if isinstance(stmt, Store | Fill)}
    body = _Lowering(names, set(program.inputs) - stored).block(program.body)
    changed = {var: Var(var.name, of=_converted(var.type)) for var in (*assigned(body), *stored)}
    arrays = {var: (var, ()) for var in changed if isinstance(var.type, Array)}
    body = with_writes(body, arrays, Facts(body), names)
    return replace(program, body=rename(body, changed), inputs=tuple(changed.get(var, var) for var in program.inputs))


class _Lowering:
    """Leaves only `Load` and `Store` to be done on arrays."""

    def __init__(self, names: Names, read_only: set[Var]) -> None:
        self.w, self.read_only = Writer(names), read_only

    def block(self, block: Block) -> Block:
        with self.w.nested() as result:
            for stmt in block:
                self.statement(stmt)
        return tuple(result)

    def statement(self, stmt: Stmt) -> None:
        match stmt:
            case Fill():
                return self.fill(stmt)
            case Assign(target, value) if isinstance(value.type, Array):
                stmt = Assign(target, self.array(value))
            case Append(items, value) if isinstance(value.type, Array):
                stmt = Append(items, self.w.bind(self.array(value)))
            case _:
                stmt = map_blocks(map_operands(stmt, self.number), self.block)
        return self.w.block.append(stmt)

    def array(self, value: Expr) -> Expr:
        of = tensor_like(value.type)
        match value:
            case Var() if value in self.read_only:
                return self.w.bind(Op(Support("array_as_tensor")(X), (value,), family=Family.MAP, aliases=True, of=of))
            case Alloc(shape):
                return self.filled(shape, 0, value.type)
            case Build(axes, Const(fill)):
                return self.filled(tuple(axis.extent for axis in axes), fill, value.type)
            case Build(axes, body):
                inner = Build(axes[1:], body) if axes[1:] else body
                return self.collected(axes[:1], inner)
            case View():
                return self.view(value)
            case Reshape(array, shape):
                args = (self.array(array), *map(self.number, shape))
                formula = Method("reshape")(X, operands(len(shape), 1))
                return Op(formula, args, family=Family.RESHAPE, aliases=True, of=of)
        return replace(value, of=of) if isinstance(value, Op) else value

    def filled(self, shape: tuple[Expr, ...], fill: object, of: Type) -> Op:
        formula = Library("torch", "full")(operands(len(shape)), fill, dtype=dtype_of(of))
        return Op(formula, tuple(map(self.number, shape)), family=Family.FILL, of=tensor_like(of))

    def view(self, view: View) -> Op:
        walks = [pick for pick in view.picks if isinstance(pick, Stride)]
        if [walk.axis for walk in walks] != list(range(len(view.shape))) or any(walk.step < 0 for walk in walks):
            raise CannotBatch("it keeps a NumPy array that is reversed or transposed")
        args = [self.array(view.array)]
        for pick in view.picks:
            parts = (pick.start, view.shape[pick.axis], make.const(pick.step)) if isinstance(pick, Stride) else (pick,)
            args += map(self.number, parts)
        kinds = tuple(Pick.SPAN if isinstance(pick, Stride) else Pick.AT for pick in view.picks)
        return Op(READ, tuple(args), family=Family.READ, detail=kinds, aliases=True, of=tensor_like(view.type))

    def each(self, axes: tuple[Axis, ...], step: Callable[[dict[Var, Expr]], object], at: dict[Var, Expr]) -> None:
        if not axes:
            step(at)
            return
        stop, position = self.number(axes[0].extent), self.w.names.like(axes[0].var)
        with self.w.nested() as body:
            self.each(axes[1:], step, at | {axes[0].var: position})
        self.w.block.append(For(position, make.ZERO, stop, 1, tuple(body)))

    def collected(self, axes: tuple[Axis, ...], element: Expr) -> Op:
        items = self.w.new_list(element.type)
        self.each(axes, lambda at: self.statement(Append(items, substitute(element, at))), {})
        return Op(ROWS, (items,), family=Family.COLLECT, name="rows", of=tensor_like(items.type))

    def number(self, expr: Expr) -> Expr:
        if isinstance(expr, Reduce):
            name, values = _REDUCTIONS.get(expr.op, expr.op), self.w.bind(self.collected(expr.axes, expr.body))
            folded = Op(
                Method(name)(X, -1), (values,), family=Family.ALONG, name=name, axes=(-1,), of=tensor_like(expr.type)
            )
            return self.w.number(self.w.bind(folded), expr.scalar)
        if isinstance(expr, Map) and expr.op in ("select", "and", "or"):
            arms = {"and": (expr.args[1], make.FALSE), "or": (make.TRUE, expr.args[1])}.get(expr.op, expr.args[1:])
            if any(isinstance(part, Load | Reduce) for arm in arms for part in subexpressions(arm)):
                # The arm that is not chosen could read out of range.
                chosen = self.w.names.fresh(expr.type)
                self.statement(If(expr.args[0], *((Assign(chosen, arm),) for arm in arms)))
                return chosen
        return map_children(expr, self.number)

    def fill(self, fill: Fill) -> None:
        """All is read before any is written."""
        own = tuple(axis.var for axis in fill.axes)

        def saved(expr: Expr, when: Expr = make.TRUE) -> Expr:
            if not any(isinstance(part, Load | Reduce) for part in subexpressions(expr)):
                return expr
            values = Build(fill.axes, make.select(when, expr, make.const(0, expr.scalar)))
            self.statement(Assign(held := self.w.names.fresh(values.type), values))
            return Load(held, own)

        where = saved(fill.where)
        store = Store(fill.array, tuple(saved(at, where) for at in fill.index), saved(fill.value, where))

        def point(at: dict[Var, Expr]) -> None:
            done = map_operands(store, lambda expr: substitute(expr, at))
            self.statement(done if where == make.TRUE else If(substitute(where, at), (done,)))

        self.each(fill.axes, point, {})
