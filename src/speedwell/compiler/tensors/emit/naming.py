"""Gives each value a name from the user's code or from what it is. Values that are never alive together share one."""

import ast
import itertools
from collections import defaultdict
from collections.abc import Collection

from speedwell.compiler.stage.prologue import unused_name
from speedwell.compiler.tensors.emit.code import Code, is_provisional

_SAME_THING = frozenset(
    "to clone detach contiguous item expand flatten unflatten unsqueeze reshape movedim narrow abs "  # noqa: SIM905
    "as_tensor array_as_tensor every_lane spread in_range expect_tensor plain_number padded trimmed within_memory "
    "tensor masked_fill small_integers leaves_lanes_out take by_lane repeat_of at_least".split()
)
_NOUNS: dict[object, str] = {
    "vector_norm": "norm", "pdist": "distance", "pair_distances": "distance", "all_pair_distances": "distance",
    "squared_distances": "squares", "euclidean_distances": "distance", "summed_products": "total", "row_sums": "total",
    "pair_products": "dot", "lane_dot": "dot", "einsum": "product", "where": "chosen", "choose": "chosen",
    "put": "terms", "index_put": "terms", "arange": "positions", "span_positions": "positions", "full": "constant",
    "minimum": "least", "min": "least", "maximum": "most", "max": "most", "cat": "joined", "stack": "stacked",
    ast.Add: "total", ast.Sub: "difference", ast.Mult: "product", ast.MatMult: "product", ast.Div: "ratio",
    ast.FloorDiv: "quotient", ast.Mod: "remainder", ast.Pow: "power",
}  # fmt: skip


def names_in(node: ast.AST) -> list[ast.Name]:
    return [inner for inner in ast.walk(node) if isinstance(inner, ast.Name)]


def targets_of(stmt: ast.AST) -> set[str] | None:
    """The names that a statement assigns, if that is all it does."""
    if not isinstance(stmt, ast.Assign):
        return None
    stores = any(isinstance(node, ast.Subscript | ast.Attribute) for node in ast.walk(stmt.targets[0]))
    return None if stores else {name.id for name in names_in(stmt.targets[0])}


def _reads(node: ast.AST) -> set[str]:
    return {name.id for name in names_in(node) if isinstance(name.ctx, ast.Load)}


class _Clashes:
    """Which values need different names, found by walking backwards with those that are yet to be read."""

    def __init__(self, tree: ast.Module) -> None:
        self.of: dict[str, set[str]] = defaultdict(set)
        self._before(tree.body, set(), set())

    def _assigned(self, targets: set[str], alive: set[str]) -> None:
        for target, other in itertools.product(targets, alive | targets):
            if target != other:
                self.of[target].add(other)
                self.of[other].add(target)

    def _before(self, body: list[ast.stmt], alive: set[str], on_break: set[str]) -> set[str]:
        for stmt in reversed(body):
            match stmt:
                case ast.If(test, then, otherwise):
                    alive = (
                        self._before(then, alive, on_break) | self._before(otherwise, alive, on_break) | _reads(test)
                    )
                case ast.For() | ast.While():
                    own = {name.id for name in names_in(stmt.target)} if isinstance(stmt, ast.For) else set()
                    head, size = set(alive), -1
                    while size != len(head):
                        size = len(head)
                        head |= self._before(stmt.body, head, alive) - own
                    self._assigned(own, head)
                    alive = head | _reads(stmt.iter if isinstance(stmt, ast.For) else stmt.test)
                case ast.Break():
                    alive = on_break
                case ast.Assign([ast.Name(target)], ast.Name(source)):
                    self._assigned({target}, alive - {source})
                    alive = alive - {target} | {source}
                case _:
                    self._assigned(targets := targets_of(stmt) or set(), alive)
                    alive = alive - targets | _reads(stmt)
        return alive


def give_names(tree: ast.Module, code: Code, reusable: Collection[str]) -> None:
    clashes = _Clashes(tree).of
    steps = sorted((node for node in ast.walk(tree) if isinstance(node, ast.Assign)), key=lambda node: node.lineno)
    stored = [name.id for name in names_in(tree) if isinstance(name.ctx, ast.Store) and is_provisional(name.id)]
    groups = {name: [name] for name in sorted(stored, key=lambda name: int(name[2:]))}
    nouns = code.hints | code.stems
    for step in steps:
        match step:
            case ast.Assign([ast.Name(target)], ast.Name(source)) if target in groups and source in groups:
                if not any(clashes[name].intersection(groups[source]) for name in groups[target]):
                    both = list(dict.fromkeys(groups[target] + groups[source]))
                    groups |= dict.fromkeys(both, both)
        for name in sorted(targets_of(step) or ()):
            nouns.setdefault(name, _noun(step.value, nouns))
    read, final = _reads(tree), dict[str, str]()
    for group in sorted(groups.values(), key=lambda group: code.stems.keys().isdisjoint(group)):
        if group[0] in final:
            continue
        wanted = next((table[name] for table in (code.stems, nouns) for name in group if name in table), "trip")
        wanted = unused_name(wanted, set())
        busy = {final.get(other, other) for name in group for other in clashes[name]} | code.taken.difference(reusable)
        choices = [
            wanted,
            *[f"new_{wanted}"] * (wanted in code.taken),
            unused_name(wanted.rstrip("_"), {wanted, *busy}),
        ]
        final |= dict.fromkeys(group, next(name for name in choices if name not in busy) if read & set(group) else "_")
    for node in names_in(tree):
        node.id = final.get(node.id, node.id)


def _noun(value: ast.expr, nouns: dict[str, str]) -> str:
    """What a value is, in a word or two."""
    match value:
        case ast.Name(name):
            return nouns.get(name, name)
        case ast.Subscript(base, key):
            return _item(base, key.elts if isinstance(key, ast.Tuple) else [key], nouns)
        case ast.Call(ast.Name("rows_at" | "in_each_row"), [base, *indices]):
            return _item(base, indices, nouns)
        case ast.Call(ast.Name("as_rows" | "without_grad" | "each_lane"), [ast.Lambda(body=inner), *_]):
            return _noun(inner, nouns).partition("_")[2] or "result"
        case ast.Call(ast.Name("int" | "float" as kind), [inner]):
            return f"{kind}_{_noun(inner, nouns)}"
        case ast.Call(ast.Name("as_rows" | "without_grad"), [layer, *_]):
            return f"{_noun(layer, nouns)}_output"
        case ast.Call(ast.Name(verb) | ast.Attribute(attr=verb) as callee, arguments):
            is_method = isinstance(callee, ast.Attribute) and not ast.unparse(callee).startswith("torch.")
            is_method |= isinstance(callee, ast.Attribute) and "(" in ast.unparse(callee)
            subjects = (
                [callee.value]
                if isinstance(callee, ast.Attribute) and is_method and verb not in ("take", "by_lane")
                else arguments
            )
            if verb in _SAME_THING and subjects:
                return _noun(subjects[0], nouns)
            if verb in _NOUNS:
                return _NOUNS[verb]
            if isinstance(callee, ast.Name):
                return f"{nouns.get(verb, verb)}_output"
            subject = _noun(subjects[0], nouns) if subjects else ""
            return f"{subject}_{verb}" if subject.count("_") < 2 else verb
        case ast.BinOp(op=op) if type(op) in _NOUNS:
            return _NOUNS[type(op)]
        case ast.UnaryOp(operand=inner) | ast.IfExp(body=inner):
            return _noun(inner, nouns)
        case ast.Compare(left, [ast.Eq()]):
            return f"same_{_noun(left, nouns).partition('_')[0]}"
        case ast.Compare() | ast.BinOp() | ast.BoolOp():
            return "condition"
    return "constant"


def _item(base: ast.expr, key: list[ast.expr], nouns: dict[str, str]) -> str:
    whole = _noun(base, nouns)
    if isinstance(base, ast.Attribute):
        return "size"
    for part in reversed(key):
        if isinstance(part, ast.Constant) and isinstance(part.value, int):
            return f"{whole}_{part.value}" if isinstance(base, ast.Name) else whole
        if not isinstance(part, ast.Slice | ast.Constant):
            index = _noun(part, nouns)
            return f"{whole}_{index}" if len(index) <= 5 else f"picked_{whole.removeprefix('picked_')}"
    return f"{whole}_part" if any(isinstance(part, ast.Slice) and part.upper for part in key) else whole
