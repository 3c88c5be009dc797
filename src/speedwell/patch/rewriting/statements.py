"""Moves the body of a plain candidate's entry into the user's scope."""

import ast
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from speedwell.candidate import Candidate, Region, Rewrite
from speedwell.patch.guards import unused_name
from speedwell.patch.layout import WIDTH, laid_out
from speedwell.patch.rewriting.asserts import Asserter, chained, joined_asserts, with_asserts, without_aliases
from speedwell.patch.rewriting.checks import Checks
from speedwell.patch.rewriting.names import Renamer, Scope, assigned_in, identifiers, marked
from speedwell.patch.rewriting.premises import NoRewrite, Premises

MOST_LINES = 40
"""That one run adds to the user's files."""


def as_rewrite(candidate: Candidate, premises: Premises, global_names: Collection[str]) -> Candidate:
    """Raises `NoRewrite`. `global_names` are those that the region's module had when it was captured."""
    region, entry = candidate.region, (tree := ast.parse(candidate.code)).body[-1]
    assert isinstance(entry, ast.FunctionDef)
    premises.lets_errors_through(region)
    _loses_no_code(candidate, premises)
    scope = Scope(region, premises, global_names)
    scope.adopt(entry, kernels := tree.body[:-1])
    checks = Checks(premises, region, scope.globals_read, unused_name("x", f"{ast.unparse(entry)} {region.outputs}"))
    checks.alone()
    body = [*with_asserts(entry.body[:-1], checks), entry.body[-1]]
    outputs, given = [*map(marked, region.outputs)], {*map(marked, [*region.inputs, *scope.globals_read])}
    *body, last = _assigning_outputs(body, outputs, given)
    body += _ending(last, region)
    body = joined_asserts(chained(without_aliases(body, outputs)), WIDTH - region.first_column)
    kernels, body = ([Asserter().visit(node) for node in part] for part in (kernels, body))
    imports = scope.resolve(kernels, body)
    asserted = [
        ast.unparse(node.test) for part in kernels + body for node in ast.walk(part) if type(node) is ast.Assert
    ]
    helpers = ", ".join(dict.fromkeys(f"`{helper.qualname}`" for helper in candidate.inlined))
    heading = [f"# This does the work of {helpers} too, so keep them alike."] * bool(helpers)
    rewrite = Rewrite(
        laid_out("\n".join([*heading, *map(ast.unparse, body), ""]), WIDTH - region.first_column),
        imports=tuple(line for line, is_new in imports.items() if is_new),
        definitions=laid_out("".join(f"{ast.unparse(kernel)}\n" for kernel in kernels)),
        checked=tuple(dict.fromkeys(asserted)),
        proved=tuple(checks.proved),
    )
    if rewrite.added_lines > MOST_LINES:
        raise NoRewrite(f"its plain form takes {rewrite.added_lines} lines, and a rewrite may add {MOST_LINES}")
    copies = [f"the work of {helpers} is copied into it, so later edits there do not reach it"] * bool(helpers)
    code = "\n".join([*imports, rewrite.definitions])
    return replace(candidate, code=code, rewrite=rewrite, caveats=(*candidate.caveats, *copies))


def _loses_no_code(candidate: Candidate, premises: Premises) -> None:
    """A branch that a fast path leaves to the original would be gone. Only one that raises may become a check."""
    for lines in candidate.exits:
        nodes = ast.walk(premises.trees[lines.path]) if lines.path in premises.trees else ()
        if not any(isinstance(node, ast.Raise | ast.Assert) and node.lineno == lines.first for node in nodes):
            raise NoRewrite(f"the branch at line {lines.first} has no plain form, and would be lost")


def _assigning_outputs(body: list[ast.stmt], outputs: Sequence[str], given: set[str]) -> list[ast.stmt]:
    """A variable that ends up as an output takes its name, if the output's earlier value is not needed by then."""
    last: Any = body[-1]
    for output, value in zip(outputs, list(last.value.elts), strict=False):
        while isinstance(value, ast.Call) and ast.unparse(value.func) in ("int", "float", "bool", "np.float64"):
            value = value.args[0]
        name = value.id if isinstance(value, ast.Name) and value.id not in {*given, *outputs} else ""
        if (at := next((at for at, node in enumerate(body) if name in assigned_in([node])), None)) is not None:
            first = body[at]
            later = [*(first.targets if isinstance(first, ast.Assign) else [first]), *body[at + 1 :]]
            if not any(output in identifiers(node) for node in later) and "UNBOUND" not in identifiers(last):
                body = [Renamer({name: output}).visit(node) for node in body]
    return body


def _ending(last: ast.stmt, region: Region) -> list[ast.stmt]:
    assert isinstance(last, ast.Return) and isinstance(last.value, ast.Tuple)
    values = last.value.elts
    if region.kind == "tail":
        return [ast.Return(values[0])]
    sure, maybe = {}, []
    for output, value in zip(region.outputs, values, strict=False):
        earlier = (name := marked(output), "UNBOUND", f"module.get({output!r}, UNBOUND)")
        if isinstance(value, ast.IfExp) and ast.unparse(value.orelse) in earlier:
            maybe.append((name, value))
        elif ast.unparse(value) not in earlier:
            sure[name] = ast.unparse(value)
    assigned = set(sure)
    for name, value in maybe:
        if assigned & (identifiers(value.test) | identifiers(value.body)):
            raise NoRewrite("it hands back a variable that it assigns only sometimes")
        assigned.add(name)
    lines = [f"{', '.join(sure)} = {', '.join(sure.values())}"] * bool(sure)
    lines += [f"if {ast.unparse(value.test)}:\n {name} = {ast.unparse(value.body)}" for name, value in maybe]
    return ast.parse("\n".join(lines)).body
