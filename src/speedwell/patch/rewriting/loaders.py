"""Takes the workers away from a `DataLoader` whose dataset is pure. Its batches and random stream stay the same."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from speedwell.candidate import Candidate, Rewrite
from speedwell.patch.rewriting.premises import NoRewrite, Premises
from speedwell.runtime.guards.stamps import names_bound, walk_scope

_FOR_WORKERS = {"worker_init_fn", "persistent_workers", "prefetch_factor", "timeout", "multiprocessing_context", None}
_CHANGES_IN_PLACE = {
    "append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "update", "fill", "shuffle",
    "copyto", "put",
}  # fmt: skip


def without_workers(candidate: Candidate, premises: Premises) -> Candidate:
    """`candidate` is the feeding recipe's, which has found the dataset to be pure. Raises `NoRewrite`."""
    region = candidate.region
    callee = region.body[0]
    call = next(
        node
        for node in ast.walk(premises.trees[region.path])
        if isinstance(node, ast.Call) and _span(node.func) == _span(callee)
    )
    options = {each.arg: each.value for each in call.keywords}
    if "num_workers" not in options or ast.unparse(options["num_workers"]) == "0":
        raise NoRewrite("fetching whole batches takes a loader of speedwell's, which only a guarded patch has")
    if candidate.assumptions or options.keys() & _FOR_WORKERS:
        raise NoRewrite("what its workers do depends on settings, which only a guarded patch can check")
    followed = {helper.qualname.partition(".")[0] for helper in candidate.inlined}
    for node in premises.definitions:
        if isinstance(node, ast.ClassDef) and "__getitem__" in names_bound(node.body) and node.name not in followed:
            raise NoRewrite(f"its dataset could be a `{node.name}`, whose items may not be the same without workers")
    premises.runs_alone()
    premises.never_replaces("__getitem__", "collate_fn")
    if changed := next(_in_loops(premises), None):
        raise NoRewrite(f"workers see the data as it was when the epoch began, and line {changed.lineno} may change it")
    loader = ast.unparse(callee).removeprefix("return ")
    root, dot, rest = loader.partition(".")
    loader = (root if root in region.inputs else f"module[{root!r}]") + dot + rest
    code = (
        f"def {candidate.entry}({', '.join(['module', *region.inputs])}):\n"
        f"    return (lambda *given, **named: {loader}(*given, **named | {{'num_workers': 0}}),)\n"
    )
    proved = "the dataset's items depend on nothing but its data", "no loop changes that data"
    rewrite = Rewrite("0", span=_span(options["num_workers"]), proved=proved)
    change = "No worker is started. Starting them for each epoch, and waiting for them, cost more than they saved."
    return replace(candidate, code=code, rewrite=rewrite, change=change, label="without workers", misses=0.0)


def _span(node: ast.expr | ast.stmt) -> tuple[int, int, int, int]:
    return node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0


def _in_loops(premises: Premises) -> Iterator[ast.expr | ast.stmt]:
    """What may change an array, a list or an attribute, outside the code that only runs once to set things up."""
    for tree in premises.trees.values():
        parts: list[tuple[ast.AST, ast.AST]] = [
            *((tree, node) for node in walk_scope(tree.body) if isinstance(node, ast.For | ast.While)),
            *((node, node) for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name != "__init__"),
        ]
        for scope, part in parts:
            for node in ast.walk(part):
                if (changed := _changed_by(node)) and not _is_a_tally(changed, scope):
                    yield changed


def _changed_by(node: ast.AST) -> ast.expr | None:
    match node:
        case ast.Subscript(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
            return node.value
        case ast.AugAssign(target) | ast.keyword("out", target):
            return target
        case ast.Call(ast.Attribute(owner, name)):
            return owner if name in _CHANGES_IN_PLACE or (name[-1] == "_" != name[0] and "grad" not in name) else None
    return None


def _is_a_tally(changed: ast.expr, scope: ast.AST) -> bool:
    """A variable that only ever starts as a number or an empty container, and is handed to no class."""
    if not isinstance(changed, ast.Name):
        return False
    starts = updates = stores = 0
    for node in ast.walk(scope):
        match node:
            case ast.Assign([ast.Name(changed.id)], value):
                starts += isinstance(value, ast.Constant) or ast.unparse(value) in ("[]", "{}")
            case ast.AugAssign(ast.Name(changed.id)):
                updates += 1
            case ast.Name(changed.id, ast.Store()) | ast.arg(changed.id):
                stores += 1
            case ast.Call(callee, args, keywords) if ast.unparse(callee).rpartition(".")[2][:1].isupper():
                if changed.id in map(ast.unparse, [*args, *(each.value for each in keywords)]):
                    return False
    return starts > 0 and starts + updates == stores
