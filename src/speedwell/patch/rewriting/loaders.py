"""Takes the workers away from a `DataLoader` whose dataset is pure. Its batches and random stream stay the same."""

import ast
from collections.abc import Iterator
from dataclasses import replace
from os.path import realpath

from speedwell.candidate import Candidate, Rewrite
from speedwell.compiler.stage.wording import span_of
from speedwell.observe.regions import first_line
from speedwell.patch.rewriting.names import identifiers
from speedwell.patch.rewriting.premises import NoRewrite, Premises
from speedwell.runtime.guards.stamps import names_bound, walk_scope

_PLAIN_OPTIONS = {"dataset", "batch_size", "shuffle", "num_workers", "drop_last", "pin_memory"}
"""Any other sets workers up, or runs code in them, or draws ahead for them."""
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
        if isinstance(node, ast.Call) and span_of(node.func) == span_of(callee)
    )
    options = {each.arg: each.value for each in call.keywords}
    if "num_workers" not in options or ast.unparse(options["num_workers"]) == "0":
        raise NoRewrite("fetching whole batches takes a loader of speedwell's, which only a guarded patch has")
    if candidate.assumptions or options.keys() - _PLAIN_OPTIONS or call.args[3:]:
        raise NoRewrite("what its workers do depends on settings, which only a guarded patch can check")
    if "shuffle" in options or call.args[2:]:
        premises.never_mentions(r"iter|zip\w*|cycle", "workers draw a pass's order before its first batch is asked for")
    _has_one_dataset(candidate, premises)
    premises.runs_alone()
    premises.never_replaces("__getitem__", "collate_fn")
    if changed := next(_changes(premises), None):
        raise NoRewrite(f"workers see the data as it was when the epoch began, and line {changed.lineno} may change it")
    loader = ast.unparse(callee).removeprefix("return ")
    root, dot, rest = loader.partition(".")
    loader = (root if root in region.inputs else f"module[{root!r}]") + dot + rest
    code = (
        f"def {candidate.entry}({', '.join(['module', *region.inputs])}):\n"
        f"    return (lambda *given, **named: {loader}(*given, **named | {{'num_workers': 0}}),)\n"
    )
    proved = "the dataset's items depend on nothing but its data", "no loop changes that data"
    rewrite = Rewrite("0", span=span_of(options["num_workers"]), proved=proved)
    change = "No worker is started. Starting them for each epoch, and waiting for them, cost more than they saved."
    return replace(candidate, code=code, rewrite=rewrite, change=change, label="without workers", misses=0.0)


def _has_one_dataset(candidate: Candidate, premises: Premises) -> None:
    """The code that was found to be pure is all that can make an item, and its globals keep their values."""
    premises.never_imports(r"torch(vision|audio|text|data|_\w+)|datasets", "its dataset could be a library's")
    premises.never_mentions("IterableDataset|__getitems__", "its dataset could be of another kind")
    followed = {(realpath(helper.path), helper.first_line): helper.qualname for helper in candidate.inlined}
    functions = {
        node: path
        for path, tree in premises.trees.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef) and (realpath(path), first_line(node)) in followed
    }
    if len(functions) < len(followed) or any("<locals>" in name for name in followed.values()):
        raise NoRewrite("its dataset calls a lambda or a closure, which may be another in another run")
    names = {"__getitem__", *(node.name for node in functions)}
    for node in premises.definitions:
        members = walk_scope(node.body) if isinstance(node, ast.ClassDef) else ()
        if any(each not in functions and names & names_bound([each]) for each in members):
            raise NoRewrite(f"its dataset could be a `{node.name}`, whose items may not be the same without workers")
    fields, repeated = _fields(premises), _repeated_nodes(premises)
    for function, path in functions.items():
        own = names_bound([function.args, *function.body])
        callees = (node.func for node in ast.walk(function) if isinstance(node, ast.Call))
        for callee in (each for each in callees if not isinstance(each, ast.Attribute) or each.attr in fields):
            name = ast.unparse(callee)
            is_fixed = premises.is_one_function(path, name) or premises.is_from_library(path, name)
            if not (name.isidentifier() and name not in own and is_fixed):
                raise NoRewrite(f"its dataset calls `{name}`, which may be another function in another run")
        for name in sorted(identifiers(function) - own):
            if not premises.meanings(path, name).isdisjoint(repeated):
                raise NoRewrite(f"workers see `{name}` as it was when the epoch began, and a loop may change it")


def _fields(premises: Premises) -> set[str]:
    nodes = (node for tree in premises.trees.values() for node in ast.walk(tree))
    return {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}


def _repeated_nodes(premises: Premises) -> dict[ast.AST, ast.AST]:
    """All but the code that only runs once to set things up. With each node, the function or module that it is in."""
    parts: list[tuple[ast.AST, ast.AST]] = []
    for tree in premises.trees.values():
        parts += [(node, tree) for node in walk_scope(tree.body) if isinstance(node, ast.For | ast.While)]
        functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name != "__init__")
        parts += [(statement, node) for node in functions for statement in node.body]
    return {node: scope for part, scope in reversed(parts) for node in ast.walk(part)}


def _changes(premises: Premises) -> Iterator[ast.expr]:
    """What that code may change of an array, a list or an attribute."""
    for node, scope in _repeated_nodes(premises).items():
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
