"""Rewrites whole functions: the user's own, those defined inside them, and the region."""

import ast
import sys
from collections.abc import Sequence
from typing import Any

from speedwell.candidate import AHEAD, Inlined, Region
from speedwell.compiler.heap.draft import Draft, Known, Unsupported
from speedwell.compiler.heap.expressions import tuple_of
from speedwell.compiler.heap.generated import constructor
from speedwell.compiler.heap.members import is_users_class, path_of_class
from speedwell.compiler.heap.scopes import Frame, Scope, Variable, outside_name, read_before_assigned
from speedwell.compiler.heap.statements import Statements, assignment
from speedwell.compiler.stage.functions import class_name_of
from speedwell.runtime.guards.stamps import definition_of, names_bound, stamp_of, walk_scope
from speedwell.runtime.heap.links import is_closure, is_simple_default

Definition = ast.FunctionDef | ast.Lambda


def declared_in(body: Sequence[ast.stmt], kind: type[ast.Global | ast.Nonlocal]) -> set[str]:
    return {name for node in walk_scope(body) if isinstance(node, kind) for name in node.names}


def defaulted(node: ast.arguments) -> list[tuple[str, ast.expr]]:
    plain = [*node.posonlyargs, *node.args]
    pairs = [*zip(plain[len(plain) - len(node.defaults) :], node.defaults, strict=True)]
    pairs += [(each, value) for each, value in zip(node.kwonlyargs, node.kw_defaults, strict=True) if value]
    return [(each.arg, value) for each, value in pairs]


def definition(name: str, parameters: ast.arguments, body: list[ast.stmt]) -> ast.FunctionDef:
    function: Any = ast.parse(f"@kernel\ndef {name}(): pass").body[0]
    function.args, function.body = parameters, body or function.body
    return function  # type: ignore[no-any-return]


def plain_parameters(*names: str) -> ast.arguments:
    return ast.arguments([], list(map(ast.arg, names)), None, [], [], None, [])


class Functions(Statements):
    def function_name(self, found: Known) -> str:
        if is_users_class(found.thing):
            return constructor(self.draft, found.thing)
        if isinstance(getattr(found.thing, "__self__", None), type):
            return users_function(self.draft, found.thing.__func__, f"{found.path}.__func__", found.thing.__self__)
        return users_function(self.draft, found.thing, found.path)

    def closure(self, node: Definition | ast.GeneratorExp) -> ast.expr:
        inner = Functions(Scope(self.frame.inner(), self.scope))
        own = getattr(node, "name", "")
        reserved = self.frame.inner_functions.get(getattr(self.scope.lookup(own), "name", ""))
        name = reserved or self.draft.new_name(
            f"{own or type(node).__name__.lower().removesuffix('exp')}_{node.lineno}"
        )
        given: list[ast.expr] = []
        if isinstance(node, ast.GeneratorExp):
            if any(isinstance(part, ast.NamedExpr) for part in ast.walk(node)):
                raise Unsupported("`:=` is not supported in a generator that is kept")
            given = [self.call("walker_of", self.only_read(node.generators[0].iter))]
            written, defaults = inner.written(name, node, _generator_function(node), {}), {}
        else:
            values = {own: self.lower(value) for own, value in defaulted(node.args)}
            defaults = {own: value for own, value in values.items() if not isinstance(value, ast.Constant)}
            waiting = {own: ast.Name(inner.frame.fresh(f"usual_{own}")) for own in defaults}
            written = inner.written(name, node, node, values | waiting)
            defaults = {waiting[own].id: value for own, value in defaults.items()}
        parts = {
            own: ast.Name(self.frame.box_of(variable)) for variable, own in inner.frame.captured.items()
        } | defaults
        self.draft.functions[name] = inner.with_captured(written, list(parts)) if parts or reserved else written
        captured: list[ast.expr] = [tuple_of(*parts.values())] * bool(parts or reserved)
        if given:
            return self.call(name, *captured, *given)
        code = self.call("code_of", self.frame.mention(name), ast.Constant(bool(captured)))
        return self.call("new_function", code, *captured or [self.frame.mention("ABSENT")])

    def name_inner_functions(self, body: Sequence[ast.stmt], variables: Sequence[Variable]) -> None:
        """Keywords are bound beforehand, so such a call has to name its function, which may not be written yet."""
        parts = [part for node in body for part in ast.walk(node)]
        called = {getattr(part.func, "id", "") for part in parts if isinstance(part, ast.Call) and part.keywords}
        shared = {name for part in parts if isinstance(part, ast.Nonlocal) for name in part.names}
        for node in body:
            if isinstance(node, ast.FunctionDef) and node.name in called - shared and not node.decorator_list:
                variable = self.scope.lookup(node.name)
                is_alone = node.name not in names_bound([each for each in body if each is not node])
                if isinstance(variable, Variable) and variable in variables and is_alone:
                    name = self.frame.inner_functions[variable.name] = self.draft.new_name(f"{node.name}_{node.lineno}")
                    self.draft.functions[name] = definition(name, plain_parameters(), [])

    def with_captured(self, written: ast.FunctionDef, names: Sequence[str]) -> ast.FunctionDef:
        first = self.frame.fresh("captured")
        written.args.posonlyargs.insert(0, ast.arg(first))
        written.body[:0] = [assignment(tuple_of(*map(ast.Name, names)), ast.Name(first))] * bool(names)
        return written

    def written(self, name: str, key: object, node: Definition, defaults: dict[str, ast.expr]) -> ast.FunctionDef:
        """A default that is no constant is put in by the function itself."""
        old, scope = node.args, self.scope
        body = node.body if isinstance(node.body, list) else [ast.copy_location(ast.Return(node.body), node)]
        listed = [*old.posonlyargs, *old.args, *filter(None, [old.vararg]), *old.kwonlyargs]
        kept = [
            each.arg
            for each in listed
            if each.arg not in scope.meanings or isinstance(scope.meanings[each.arg], Variable)
        ]
        if old.kwarg and any(getattr(part, "id", "") == old.kwarg.arg for part in ast.walk(node)):
            raise Unsupported(f"`**{old.kwarg.arg}` is not supported", node)
        if any(each.arg.startswith("__") or each.arg in self.frame.names - {*scope.meanings} for each in listed):
            raise Unsupported("a parameter has a name that a kernel cannot use", node)
        parameters = scope.declare(key, kept, as_they_are=True)
        scope.meanings |= dict.fromkeys(declared_in(body, ast.Global)) | self.imports_in(body)
        own = names_bound(body) - declared_in(body, ast.Global) - declared_in(body, ast.Nonlocal)
        variables = scope.declare(key, sorted(own - {each.arg for each in listed} - {*self.imports_in(body)}))
        spelled = {each.arg: each.arg for each in listed} | {each.key[2]: each.name for each in parameters}
        start: list[ast.stmt] = []
        for each, value in defaults.items():
            if not isinstance(value, ast.Constant):
                start.append(
                    ast.If(
                        self.call("is_absent", self.call("as_it_is", ast.Name(spelled[each]))),
                        [assignment(ast.Name(spelled[each]), value)],
                        [],
                    )
                )
        start += self.boxing(parameters, variables)
        self.name_inner_functions(body, variables)
        lowered = self.block(body)
        if any(isinstance(part, ast.Yield | ast.YieldFrom) for part in walk_scope(body)):
            if not any(isinstance(part, ast.Yield) for part in walk_scope(lowered)):
                raise Unsupported("its `yield` is not supported", node)
            for part in walk_scope(lowered):
                if isinstance(part, ast.Return):
                    if getattr(part.value, "value", 0) is not None:
                        raise Unsupported("a generator returns a value", node)
                    part.value = None

        def usual(each: ast.arg) -> ast.expr | None:
            value = defaults.get(each.arg)
            return value if value is None or isinstance(value, ast.Constant) else self.frame.mention("ABSENT")

        parts = [
            [ast.arg(spelled[each.arg]) for each in group] for group in (old.posonlyargs, old.args, old.kwonlyargs)
        ]
        rest = old.vararg and ast.arg(spelled[old.vararg.arg])
        new = ast.arguments(
            parts[0], parts[1], rest, parts[2], list(map(usual, old.kwonlyargs)),
            None, list(filter(None, map(usual, [*old.posonlyargs, *old.args]))),
        )  # fmt: skip
        return definition(name, new, self.with_unassigned(variables, start + lowered))

    def with_unassigned(self, variables: Sequence[Variable], body: list[ast.stmt]) -> list[ast.stmt]:
        """The translator knows a variable by its assignments, which may all have been left to the original."""
        parts = [part for node in body for part in ast.walk(node)]
        waiting = [target for part in parts for target in getattr(part, "targets", [getattr(part, "target", None)])]
        for target in waiting:
            waiting += getattr(target, "elts", [target.value] if isinstance(target, ast.Starred) else [])
        unassigned = {getattr(part, "id", None) for part in parts} - {getattr(target, "id", None) for target in waiting}
        names = [each.name for each in variables if each.name in unassigned]
        return [*(assignment(ast.Name(name), self.frame.mention("ABSENT")) for name in names), *body]

    def boxing(self, given: Sequence[Variable], others: Sequence[Variable]) -> list[ast.stmt]:
        return [
            assignment(
                ast.Name(each.name),
                self.call("new_box", *[self.call("as_it_is", ast.Name(each.name))] * (each in given)),
            )
            for each in (*given, *others)
            if each.is_boxed
        ]

    def imports_in(self, body: Sequence[ast.stmt]) -> dict[str, Known]:
        """Those at the top of a function, of modules that are loaded already, whose names are never assigned again."""
        found = {}
        for at, node in enumerate(body):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                module, name = getattr(node, "module", alias.name), alias.asname or alias.name
                is_alone = name not in names_bound([*body[:at], *body[at + 1 :]]) | read_before_assigned(body[:at])
                if module in sys.modules and "." not in name and is_alone and not getattr(node, "level", 0):
                    path = f"{module}:{alias.name}" if isinstance(node, ast.ImportFrom) else f"sys:modules.{module}"
                    if path.count(".") <= 1 and isinstance(known := outside_name(self.frame, path, False), Known):
                        found[name] = known
        return found


def _generator_function(node: ast.GeneratorExp) -> ast.FunctionDef:
    names = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    first = next(name for name in ("items" + "_" * count for count in range(len(names) + 1)) if name not in names)
    body: ast.stmt = ast.copy_location(ast.Expr(ast.Yield(node.elt)), node)
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            body = ast.copy_location(ast.If(test, [body], []), node)
        items = ast.Name(first, ast.Load()) if clause is node.generators[0] else clause.iter
        body = ast.copy_location(ast.For(clause.target, items, [body], []), node)
    return definition("generator", plain_parameters(first), [body])


def users_function(
    draft: Draft, function: Any, path: str, cls: type | None = None, ignores_first: bool = False, node: Any = None
) -> str:
    """Its name in the kernel. A class method gets its `cls` here, and so loses that parameter.

    One that `ignores_first` has one more parameter, for the object that it was looked up on. A closure has its
    `captured` there: its cells, and then its defaults.
    """
    code = function.__code__
    source = node or definition_of(code)
    if not isinstance(source, Definition):
        raise Unsupported(f"the source of `{code.co_qualname}` cannot be read")
    draft.inlined[Inlined(code.co_filename, code.co_qualname, code.co_firstlineno, stamp_of(function))] = None

    def write(name: str) -> ast.FunctionDef:
        frame = Frame(draft, code.co_filename, function.__globals__, class_name_of(code.co_qualname))
        writer = Functions(Scope(frame))
        try:
            return _written_outside(writer, name, function, source, path, cls, ignores_first)
        except Unsupported as problem:
            refusal = definition(name, ast.arguments([], [], ast.arg("arguments"), [], [], None, []), [])
            refusal.body = [writer.exit_for(ast.copy_location(ast.Pass(), source), problem)]
            return refusal

    return draft.function(
        (code, id(function.__globals__), cls, ignores_first, node), getattr(node, "name", code.co_qualname), write
    )


def _written_outside(
    writer: Functions, name: str, function: Any, node: Definition, path: str, cls: type | None, ignores_first: bool
) -> ast.FunctionDef:
    frame, draft, code = writer.frame, writer.draft, function.__code__
    plain = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
    frame.first_parameter = plain[0] if plain and frame.class_name and not cls else ""
    if "__class__" in code.co_freevars:
        frame.owner = function.__closure__[code.co_freevars.index("__class__")].cell_contents
    if cls:
        if not plain:
            raise Unsupported("a class method has no `cls`")
        writer.scope.meanings[plain[0]] = Known(path_of_class(draft, cls), cls)
    owners = [
        *(("__defaults__", at) for at in range(len(node.args.defaults))),
        *(("__kwdefaults__", each) for each in function.__kwdefaults__ or ()),
    ]
    defaults: dict[str, ast.expr] = {}
    captured = []
    for variable in writer.scope.declare(node, code.co_freevars) if is_closure(function) else ():
        draft.learned.add(variable.key)
        captured.append(variable.name)
    for each in code.co_freevars if is_closure(function) else ():
        is_assigned = any(isinstance(part, ast.Nonlocal) and each in part.names for part in ast.walk(node))
        draft.closed_over[each] = draft.closed_over.get(each, False) or is_assigned
    if (len(function.__defaults__ or ()), len(owners)) != (len(node.args.defaults), len(defaulted(node.args))):
        raise Unsupported("its defaults have been replaced")
    for (own, _), (table, place) in zip(defaulted(node.args), owners, strict=True):
        if is_closure(function):
            captured.append(frame.fresh(f"usual_{own}"))
            defaults[own] = ast.Name(captured[-1])
        elif is_simple_default(value := getattr(function, table)[place]) and value == value:
            defaults[own] = ast.Constant(value)
        else:
            defaults[own] = draft.variable(f"{path}.{table}.{place}")
    written = writer.written(name, node, node, defaults)
    if cls:
        (written.args.posonlyargs or written.args.args).pop(0)
    return writer.with_captured(written, captured) if is_closure(function) or ignores_first else written


def region_function(draft: Draft, region: Region) -> tuple[ast.FunctionDef, list[list[ast.stmt]]]:
    """And what each of the region's statements has become. Globals that no function uses are kept in variables."""
    frame = Frame(draft, region.path, draft.module, class_name_of(region.scope))
    writer = Functions(scope := Scope(frame))
    writer.is_in_main = True
    bound = names_bound(region.body)
    given = scope.declare(region, region.inputs)
    own = sorted(
        name
        for name in bound - region.local_names
        if region.scope == "<module>" and ("named outside", name) not in draft.learned
    )
    others = scope.declare(region, [*sorted(region.local_names - {*region.inputs}), *own])
    first_read = read_before_assigned(region.body)
    loaded = [each for each in others if each.key[2] in own and each.key[2] in first_read]
    start = [assignment(ast.Name(each.name), frame.call("as_it_is", draft.variable(each.key[2]))) for each in loaded]
    start += writer.boxing([*given, *loaded], [each for each in others if each not in loaded])
    writer.name_inner_functions(region.body, [each for each in others if each not in loaded])
    parts = [writer.placed(node) for node in region.body]
    if region.kind == "trips" and isinstance(loop := parts[-1][0], ast.For):
        loop.iter = frame.call("walk_ahead", writer.lower(ast.Name(AHEAD)))
        loop.body.insert(0, ast.Expr(frame.call("next_trip")))
    results = [_output(writer, name) for name in region.outputs] if not region.gives_a_value else []
    end = ast.Return(tuple_of(*results or [ast.Constant(None)]))
    body = writer.with_unassigned(others, [*start, *(node for part in parts for node in part), end])
    return definition("main", plain_parameters(*(each.name for each in given)), body), parts


def _output(writer: Functions, name: str) -> ast.expr:
    variable = writer.scope.lookup(name)
    if isinstance(variable, Variable):
        return writer.call("whatever_is_in" if variable.is_boxed else "as_it_is", ast.Name(variable.name))
    return writer.call("as_it_is", writer.target(ast.Name(name)))
