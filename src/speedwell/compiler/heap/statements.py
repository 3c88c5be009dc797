"""Rewrites statements. One that cannot be done becomes a `raise Fallback`, which costs nothing unless it is reached."""

import ast
import contextlib
import os
from collections.abc import Sequence

from speedwell.compiler.heap.calls import Calls
from speedwell.compiler.heap.draft import Exit, Known, Unsupported
from speedwell.compiler.heap.members import is_users_class
from speedwell.compiler.heap.patterns import Pattern, all_of
from speedwell.compiler.heap.scopes import Variable
from speedwell.runtime.guards.stamps import walk_scope
from speedwell.runtime.native.language import CATCHABLE

PLACE = "place"
"""The attribute of a rewritten statement that says where the user's is."""
_WORDS = {ast.ClassDef: "class", ast.ImportFrom: "import", ast.AsyncFunctionDef: "async def", ast.TryStar: "except*"}
_MAKING = {"__init__", "__new__", "__del__"}
_PLAIN_ERRORS = (object, BaseException, Exception, RuntimeError, NotImplementedError, TypeError, ValueError, KeyError)


def assignment(target: ast.expr, value: ast.expr) -> ast.stmt:
    return ast.Assign([target], value, lineno=0)


class Statements(Calls):
    is_in_main = False
    """Whether a `return` ends the region, whose result is a tuple."""

    def block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        return [new for node in body for new in self.placed(node)] or [ast.Pass()] * bool(body)

    def placed(self, node: ast.stmt) -> list[ast.stmt]:
        try:
            return [self.at_line(each, node.lineno) for each in self.statement(node)]
        except Unsupported as problem:
            return [self.exit_for(node, problem)]

    def at_line(self, lowered: ast.stmt, line: int) -> ast.stmt:
        name = "".join(letter if letter.isprintable() else "?" for letter in os.path.basename(self.frame.path))
        setattr(lowered, PLACE, f"{name}:{line}")
        return lowered

    def exit_for(self, node: ast.stmt, problem: Unsupported) -> ast.stmt:
        problem.node = problem.node if hasattr(problem.node, "lineno") else node
        lowered = self.at_line(self.failure("Fallback", problem.reason), getattr(problem.node, "lineno", node.lineno))
        self.draft.exits[lowered] = Exit(self.frame.path, node, problem)
        return lowered

    def failure(self, kind: str, reason: str) -> ast.Raise:
        text = reason.encode("latin-1", "replace").decode("latin-1").replace("{", "{{").replace("}", "}}")
        return ast.Raise(ast.Call(ast.Name(kind), [ast.Constant(text)], []))

    def statement(self, node: ast.stmt) -> list[ast.stmt]:
        lower, block = self.lower, self.block
        match node:
            case (
                ast.Expr(ast.Constant())
                | ast.Pass()
                | ast.Global()
                | ast.Nonlocal()
                | ast.AnnAssign(ast.Name(), _, None)
            ):
                return []
            case ast.Import(names) | ast.ImportFrom(_, names) if all(self.is_imported(each) for each in names):
                return []
            case ast.Expr(ast.Yield(value)) if not self.is_in_main:
                return [ast.Expr(ast.Yield(value and lower(value)))]
            case ast.Expr(ast.YieldFrom(items)) if not self.is_in_main:
                item = ast.Name(self.frame.fresh("item"))
                return [ast.For(item, lower(items), [ast.Expr(ast.Yield(item))], [], lineno=0)]
            case ast.Expr(value):
                return [ast.Expr(lower(value))]
            case ast.Assign(targets, value):
                return [ast.Assign(list(map(self.target, targets)), lower(value), lineno=0)]
            case ast.AnnAssign(target, _, ast.expr() as value):
                return [assignment(self.target(target), lower(value))]
            case ast.AugAssign(target, operator, value):
                return [ast.AugAssign(self.target(target), operator, lower(value))]  # type: ignore[arg-type]
            case ast.Return(value):
                return [self.returning(lower(value) if value else ast.Constant(None))]
            case ast.Break() | ast.Continue():
                return [type(node)()]
            case ast.If(test, body, orelse):
                return [ast.If(lower(test), block(body), block(orelse))]
            case ast.While(test, body, orelse):
                return [ast.While(lower(test), block(body), block(orelse))]
            case ast.For(target, items, body, orelse):
                return [ast.For(self.target(target), self.only_read(items), block(body), block(orelse), lineno=0)]
            case ast.Delete(targets):
                return [step for each in targets for step in self.forgetting(each)]
            case ast.Assert(test, message):
                self.draft.uses.add("assert")
                failure = self.raising(AssertionError, [message] if message else [], "an assertion fails")
                return [ast.If(ast.UnaryOp(ast.Not(), lower(test)), failure, [])]
            case ast.Raise(error, None | ast.Constant(None)) if error and (kind := self.error_class(error)):
                return self.raising(kind, getattr(error, "args", []), f"it raises {kind.__name__}")
            case ast.Raise():
                raise Unsupported("it raises an error")
            case ast.Try(body, handlers, orelse, []):
                return self.attempt(body, handlers, orelse)
            case ast.Try():
                return self.finishing(node)
            case ast.Match(subject, cases):
                return self.matching(subject, cases)
            case ast.FunctionDef(name):
                return [assignment(self.target(ast.Name(name)), self.decorated(node))]
        raise Unsupported(f"`{_WORDS.get(type(node), type(node).__name__.lower())}` is not supported here")

    def is_imported(self, alias: ast.alias) -> bool:
        return isinstance(self.scope.meanings.get(alias.asname or alias.name.partition(".")[0]), Known)

    def returning(self, value: ast.expr) -> ast.stmt:
        return ast.Return(ast.Tuple([value]) if self.is_in_main else value)

    def deletion(self, node: ast.Subscript) -> ast.expr:
        if not isinstance(cut := node.slice, ast.Slice):
            return self.call("delete_item", *self.each([node.value, cut]))
        bounds = self.each([part or ast.Constant(None) for part in (cut.lower, cut.upper, cut.step)])
        return self.call("delete_item", self.lower(node.value), self.call("new_slice", *bounds))

    def error_class(self, error: ast.expr) -> type | None:
        """One that is not the library's must be caught somewhere, and making it must do nothing."""
        if isinstance(error, ast.Call):
            if error.keywords or ast.Starred in map(type, error.args):
                return None
            error = error.func
        kind = getattr(self.resolve(error), "thing", None)
        if kind in CATCHABLE:
            return kind  # type: ignore[no-any-return]
        if type(kind) is not type or not issubclass(kind, Exception):
            return None
        for base in kind.__mro__:
            if _MAKING & vars(base).keys() if is_users_class(base) else base not in _PLAIN_ERRORS:
                return None
        self.draft.learned.add(("raised", kind))
        return kind if ("caught", kind) in self.draft.learned else None

    def raising(self, kind: type, arguments: list[ast.expr], reason: str) -> list[ast.stmt]:
        """Where nothing could catch it, the original raises it, and works out the message."""
        computed = [each for each in arguments if not isinstance(each, ast.Constant)]
        if not computed or ("caught", kind) in self.draft.learned:
            with contextlib.suppress(Unsupported):
                return [
                    *(ast.Expr(self.lower(each)) for each in computed),
                    self.failure(self.draft.error_name(kind), reason),
                ]
        return [self.failure("Fallback", reason)]

    def finishing(self, node: ast.Try) -> list[ast.stmt]:
        """The last steps are copied to each way out. An error on such a way makes the kernel give up."""
        leaps = (ast.Yield, ast.YieldFrom, ast.Return, ast.Break, ast.Continue)
        if any(isinstance(part, leaps) for part in walk_scope(node.finalbody)) or any(
            isinstance(part, leaps[:2]) for part in walk_scope([node])
        ):
            raise Unsupported("`finally` is not supported with a `yield`, or with a jump of its own")

        def guarded(body: list[ast.stmt]) -> ast.stmt:
            kinds = ast.Name("Exception")
            return ast.Try(
                body,
                [ast.ExceptHandler(kinds, None, [self.failure("Fallback", "an error passes a `finally`")])],
                [],
                [],
            )

        def with_last_steps(body: list[ast.stmt], jumps: tuple[type, ...]) -> list[ast.stmt]:
            steps: list[ast.stmt] = []
            for step in body:
                if isinstance(step, ast.Return) and step.value:
                    result = ast.Name(self.frame.fresh("result"))
                    steps.append(assignment(result, step.value))
                    step.value = result
                steps += [guarded(self.block(node.finalbody)), step] if isinstance(step, jumps) else [step]
                for part in (step, *getattr(step, "handlers", ())):
                    if hasattr(part, "body"):
                        part.body = with_last_steps(
                            part.body, (ast.Return,) if isinstance(part, ast.For | ast.While) else jumps
                        )
                if hasattr(step, "orelse"):
                    step.orelse = with_last_steps(step.orelse, jumps)
            return steps

        inner = self.attempt(node.body, node.handlers, node.orelse)
        return [guarded(with_last_steps(inner, leaps)), *self.block(node.finalbody)]

    def forgetting(self, node: ast.expr) -> list[ast.stmt]:
        if isinstance(node, ast.Subscript):
            return [ast.Expr(self.deletion(node))]
        variable = self.scope.lookup(node.id) if isinstance(node, ast.Name) and not self.is_in_main else None
        if not isinstance(variable, Variable) or variable.frame is not self.frame:
            raise Unsupported("`del` is not supported here")
        return [ast.Expr(self.lower(node)), assignment(self.target(node), self.frame.mention("ABSENT"))]

    def attempt(
        self, body: list[ast.stmt], handlers: list[ast.ExceptHandler], orelse: list[ast.stmt]
    ) -> list[ast.stmt]:
        """Any other error makes the kernel give up, and so reaches the original's handler."""
        lowered = []
        for handler in handlers:
            kinds = [self.resolve(each) for each in getattr(handler.type, "elts", [handler.type]) if each]
            classes = tuple(getattr(kind, "thing", None) for kind in kinds) or (Exception,)
            if not all(isinstance(cls, type) and issubclass(cls, Exception) for cls in classes):
                raise Unsupported("it waits for an interrupt, or for errors that are not fixed", handler.type)
            if not kinds and any(isinstance(part, ast.Yield | ast.YieldFrom) for part in walk_scope(body)):
                raise Unsupported("a bare `except` around a `yield` also runs when the generator is dropped")
            if caught := [kind for kind in (*CATCHABLE, *self.draft.raised) if issubclass(kind, classes)]:  # type: ignore[arg-type]
                self.draft.learned.update(
                    ("caught", kind) for kind in caught if kind is not StopIteration or kind in classes
                )
                is_looked_at = any(
                    getattr(part, "id", None) == handler.name for part in ast.walk(handler) if handler.name
                )
                steps: list[ast.stmt] = (
                    [self.failure("Fallback", "a handler looks at its error")]
                    if is_looked_at
                    else self.block(handler.body)
                )
                if handler.name:
                    steps.insert(0, assignment(self.target(ast.Name(handler.name)), self.frame.mention("ABSENT")))
                lowered.append(
                    ast.ExceptHandler(
                        ast.Tuple([ast.Name(self.draft.error_name(kind)) for kind in caught]), None, steps
                    )
                )
        if not lowered:
            return [ast.If(ast.Constant(True), self.block([*body, *orelse]), [])]
        return [ast.Try(self.block(body), lowered, self.block(orelse), [])]

    def matching(self, subject: ast.expr, cases: list[ast.match_case]) -> list[ast.stmt]:
        name = ast.Name(self.frame.fresh("subject"))
        first = assignment(name, self.lower(subject))
        rest: list[ast.stmt] = []
        for case in reversed(cases):
            pattern = Pattern(self)
            tests = [pattern.test(name, case.pattern)]
            for own, waiting in pattern.captures.items():
                tests.append(self.call("is_found", self.named(self.target(ast.Name(own)), ast.Name(waiting))))
            rest = [ast.If(all_of(*tests, *self.each([case.guard] if case.guard else [])), self.block(case.body), rest)]
        return [first, *rest]

    def decorated(self, node: ast.FunctionDef) -> ast.expr:
        made = self.closure(node)
        for decorator in reversed(node.decorator_list):
            call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
            thing = getattr(self.resolve(call.func), "thing", None)
            origin = getattr(thing, "__module__", ""), getattr(thing, "__name__", "")
            if origin == ("functools", "cache") and call is not decorator:
                made = self.call("memoised", made, ast.Constant(None))
            elif origin == ("functools", "lru_cache") and len(call.args + call.keywords) < 2 and self.is_size(call):
                sizes = self.each([*call.args, *(each.value for each in call.keywords)])
                made = self.call("memoised", made, *sizes)
            else:
                made = ast.Call(self.lower(decorator), [made], [])
        return made

    def is_size(self, call: ast.Call) -> bool:
        return all(each.arg == "maxsize" for each in call.keywords)
