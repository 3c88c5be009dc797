"""A region's original code, and a candidate's entry, as calls that take the same values and give the same names."""

import ast
import copy
from dataclasses import dataclass, replace
from types import FunctionType, ModuleType
from typing import Any

from speedwell.candidate import AHEAD, Candidate, Region
from speedwell.observe.checkpoint import MISSING
from speedwell.runtime.guards.dispatch import UNBOUND
from speedwell.runtime.guards.stamps import names_bound, walk_scope
from speedwell.runtime.guards.trips import items_ahead
from speedwell.verify.outcome import Call

RESULT = "the result"


class _OutOfClass(ast.NodeTransformer):
    """Spells out what Python does for code inside a class: private names, and `super()`."""

    def __init__(self, owner: str, instance: str) -> None:
        self.owner, self.instance = owner, instance

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr.startswith("__") and not node.attr.endswith("__"):
            node.attr = f"_{self.owner.rpartition('.')[2].lstrip('_')}{node.attr}"
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if ast.unparse(node) == "super()" and "<" not in self.owner:
            return ast.parse(f"super({self.owner}, {self.instance})", mode="eval").body
        return self.generic_visit(node)


@dataclass
class _Unsuspended(ast.NodeTransformer):
    """Takes out a generator's own `yield`s. They stand in trips that need Python, which no replay reaches."""

    own: set[ast.AST]

    def visit(self, node: ast.AST) -> Any:
        is_suspension = isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) and node in self.own
        return ast.Constant(None) if is_suspension else self.generic_visit(node)


def original_call(region: Region, namespace: dict[str, Any], instance: str = "self") -> Call:
    """`instance` is the first parameter of the method that holds the region."""
    shared = sorted(names_bound(region.body) - region.local_names)
    head = [f"global {', '.join(shared)}"] if shared else []
    head += [f"if {name} is __missing__: del {name}" for name in region.inputs]
    parameters = ", ".join(["__missing__", "__locals__", *region.inputs])
    tree = ast.parse("\n    ".join([f"def replay({parameters}):", *head, "return __locals__()"]))
    function: Any = tree.body[0]
    body = [_without_annotations(node) for node in copy.deepcopy(region.body)]
    body = [_Unsuspended(set(walk_scope(body))).visit(node) for node in body]
    function.body[-1:] = body + ([] if region.gives_a_value else function.body[-1:])
    if (owner := region.scope.partition(".<locals>")[0].rpartition(".")[0]) != "":
        tree = _OutOfClass(owner, instance).visit(tree)
    module = compile(ast.fix_missing_locations(tree), "<replay>", "exec", dont_inherit=True)
    replay = FunctionType(next(code for code in module.co_consts if hasattr(code, "co_code")), namespace)

    def call(values: dict[str, Any]) -> dict[str, Any]:
        # The globals that it assigns are set back, or each replay's results would stay in memory during the next.
        earlier = {name: namespace[name] for name in shared if name in namespace}
        values = {**values, AHEAD: items_ahead(values[AHEAD])} if region.kind == "trips" else values
        try:
            result = replay(MISSING, locals, *(values.get(name, MISSING) for name in region.inputs))
            if region.gives_a_value:
                return {RESULT: result}
            return {name: (namespace if name in shared else result).get(name, MISSING) for name in region.outputs}
        finally:
            for name in shared:
                namespace.pop(name, None)
            namespace.update(earlier)

    return call


def _without_annotations(statement: ast.stmt) -> ast.stmt:
    """A name that is declared global cannot be annotated, unless it is in parentheses."""
    for node in ast.walk(statement):
        if isinstance(node, ast.AnnAssign):
            node.simple = 0
    return statement


def candidate_call(candidate: Candidate, module: ModuleType, namespace: dict[str, Any]) -> Call:
    """`module` holds the candidate's code and its support."""
    region = candidate.region
    if candidate.rewrite and not candidate.rewrite.span:
        given = {name: vars(module)[name] for name in names_bound(ast.parse(candidate.code).body)}
        body = tuple(ast.parse(candidate.rewrite.code).body)
        own = names_bound(body) - set(region.outputs) if region.scope != "<module>" else set()
        rewritten = replace(region, body=body, inputs=(*region.inputs, *given), local_names=region.local_names | own)
        replay = original_call(rewritten, namespace)
        return lambda values: replay(values | given)
    entry = getattr(module, candidate.entry)
    unbound = getattr(module, "UNBOUND", UNBOUND)
    names = (RESULT,) if region.gives_a_value else region.outputs

    def call(values: dict[str, Any]) -> dict[str, Any]:
        results = entry(namespace, *[values.get(name, unbound) for name in region.inputs])
        if not isinstance(results, tuple) or len(results) != max(len(names), 1):
            return {"the entry's answer": f"not a tuple of {len(names)}"}
        return {name: MISSING if value is unbound else value for name, value in zip(names, results, strict=False)}

    return call


def assigned_globals(region: Region) -> frozenset[str]:
    """Their slots in a checkpoint. The guard assigns those that matter, so they are compared as results."""
    return frozenset(f"global {name}" for name in names_bound(region.body) - region.local_names)
