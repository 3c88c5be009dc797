"""Rewrites calls. What is called is known by identity, so spelling and import aliases never matter."""

import ast
import copy
import random
from typing import Any

from speedwell.compiler.heap.draft import Known, Unsupported
from speedwell.compiler.heap.expressions import Expressions, tuple_of
from speedwell.compiler.heap.library import OPERATORS, library, only_computes
from speedwell.compiler.heap.members import REPLACING, definer_of, is_users_class, is_users_function, path_of_class
from speedwell.compiler.heap.numpy_rules import NUMPY_BASE, changes_only_arrays, generator_behind, has_quiet_loop
from speedwell.compiler.heap.scopes import Variable
from speedwell.runtime.heap.links import description_of, is_closure
from speedwell.runtime.native.members import takes_arguments

_TAKE_ALL_AT_ONCE = frozenset({
    "builtins.list", "builtins.tuple", "builtins.sorted", "builtins.set", "builtins.frozenset", "builtins.dict",
    "collections.Counter", "collections.deque", "math.fsum", "math.prod",
})  # fmt: skip
"""They run none of the program's code between the items of a generator, so a list will do."""


class Calls(Expressions):
    def function_name(self, found: Known) -> str:
        """Of the kernel's function for one of the user's functions or classes."""
        raise NotImplementedError

    def lowered_call(self, node: ast.Call) -> ast.expr:
        if any(each.arg is None for each in node.keywords):
            raise Unsupported("`**` is not supported in a call")
        if node.keywords and ast.Starred in map(type, node.args):
            raise Unsupported("a call with both `*` and keywords is not supported")
        match node:
            case ast.Call(ast.Attribute(ast.Call(ast.Name("super") as name) as inner, method)):
                if getattr(self.resolve(name), "thing", None) is super:
                    return self.inherited(node, inner, self.frame.mangled(method))
            case ast.Call(ast.Attribute(ast.Constant(str()) as glue, "join"), [ast.GeneratorExp() as parts], []):
                if not self.needs_its_generator(node):
                    self.draft.attributes.add("join")
                    return ast.Call(ast.Attribute(self.lower(glue), "join"), [self.listed(parts)], [])
        callee = self.resolve(node.func)
        if not isinstance(callee, Known):
            variable = self.scope.lookup(getattr(node.func, "id", ""))
            if isinstance(variable, Variable) and (own := variable.frame.inner_functions.get(variable.name)):
                return self.with_arguments(self.frame.mention(own), node, self.call("captured_by", callee))
            return self.with_arguments(callee, node)
        thing = callee.thing
        if is_users_class(thing) or is_users_function(getattr(thing, "__func__", thing)):
            return self.with_arguments(self.frame.mention(self.function_name(callee)), node)
        if type(getattr(thing, "__self__", None)) is random.Random:
            return self.draw(callee, node)
        description = description_of(thing, self.draft.module, ())
        if description.startswith("numpy."):
            return self.numpy_call(callee, description, node)
        return self.library_call(callee, description, node)

    def with_arguments(self, callee: ast.expr, node: ast.Call, *first: ast.expr) -> ast.Call:
        keywords = [ast.keyword(each.arg, self.lower(each.value)) for each in node.keywords]
        return ast.Call(callee, [*first, *self.each(node.args)], keywords)

    def listed(self, node: ast.GeneratorExp) -> ast.expr:
        return self.lower(ast.copy_location(ast.ListComp(node.elt, node.generators), node))

    def inherited(self, node: ast.Call, proxy: ast.Call, name: str) -> ast.expr:
        owner, first = self.frame.owner, self.frame.first_parameter
        is_usual = not proxy.args or (
            getattr(self.resolve(proxy.args[0]), "thing", None) is owner and ast.unparse(proxy.args[-1]) == first
        )
        if not owner or not first or not is_usual or self.scope.is_comprehension:
            raise Unsupported("this `super` is not supported")
        self.draft.attributes.add(name)
        self.draft.supers.add((owner, name))
        definer = definer_of(owner, name, after=owner)
        if definer and not is_users_class(definer) and name == "__init__" and not node.args and not node.keywords:
            return ast.Constant(None)
        if not definer or not is_users_function(function := vars(definer)[name]) or is_closure(function):
            raise Unsupported(f"`super().{name}` is no plain method of yours")
        callee = self.function_name(Known(f"{path_of_class(self.draft, definer)}.{name}", function))
        return self.with_arguments(self.frame.mention(callee), node, self.lower(ast.Name(first)))

    def draw(self, callee: Known, node: ast.Call) -> ast.expr:
        generator, name = self.draft.variable(f"{callee.path}.__self__"), callee.thing.__name__
        method = next(iter(library().methods.get(name, {}).values()), None)
        if method and method.__module__.endswith("draws") and self.fits(method, node, 1):
            self.draft.attributes.add(name)
            return self.with_arguments(ast.Attribute(generator, name), node)
        if node.keywords or not (name.endswith("variate") or name in ("triangular", "getrandbits")):
            raise Unsupported(f"this call of `random.{name}` is not supported")
        return self.call("draw_through_python", generator, ast.Constant(name), tuple_of(*self.each(node.args)))

    def numpy_call(self, callee: Known, description: str, node: ast.Call) -> ast.expr:
        thing = callee.thing
        self.draft.uses.add(NUMPY_BASE)
        if generator := generator_behind(callee.path, thing):
            self.draft.attributes.add(thing.__name__)
            return self.with_arguments(ast.Attribute(self.draft.variable(generator), thing.__name__), node)
        if (function := library().functions.get(description)) and self.fits(function, node):
            return self.with_arguments(self.frame.mention(function.__name__), node)
        if not changes_only_arrays(thing):
            raise Unsupported(f"this call of `{ast.unparse(node.func)}` is not supported")
        held, arguments = self.tested(node.func), self.each(node.args)
        if has_quiet_loop(thing) and not node.keywords and len(arguments) == thing.nin:
            if ast.Starred not in map(type, arguments):
                return self.call("call_ufunc", held, *arguments)
        pairs = [tuple_of(ast.Constant(each.arg), self.lower(each.value)) for each in node.keywords]
        return self.call("through_numpy", held, tuple_of(*arguments), tuple_of(*pairs))

    def fits(self, function: Any, node: ast.Call, first: int = 0) -> bool:
        named = dict.fromkeys(str(each.arg) for each in node.keywords)
        return ast.Starred in map(type, node.args) or takes_arguments(function, [None] * first + node.args, named)

    def needs_its_generator(self, node: ast.Call) -> bool:
        """Its loop cannot run in place if a later argument calls something, or if a `StopIteration` could be caught."""
        if not node.args or not isinstance(node.args[0], ast.GeneratorExp):
            return False
        later = [*node.args[1:], *(each.value for each in node.keywords)]
        calls = (part for each in later if not isinstance(each, ast.Lambda) for part in ast.walk(each))
        may_stop = ("caught", StopIteration) in self.draft.learned
        return ast.Call in map(type, calls) or (may_stop and ast.Call in map(type, ast.walk(node.args[0])))

    def library_call(self, callee: Known, description: str, node: ast.Call) -> ast.expr:
        plain = [] if ast.Starred in map(type, node.args) or self.needs_its_generator(node) else node.args
        named = {str(each.arg): each.value for each in node.keywords}
        if found := self.spelled_out(description, plain, named):
            return found
        if description in _TAKE_ALL_AT_ONCE and plain and isinstance(items := plain[0], ast.GeneratorExp):
            node = copy.copy(node)
            node.args = [ast.copy_location(ast.ListComp(items.elt, items.generators), items), *plain[1:]]
            if description == "builtins.list" and len(plain) == 1 and not named:
                return self.lower(node.args[0])
        if (function := library().functions.get(description)) and self.fits(function, node):
            if description in ("builtins.list", "builtins.tuple", "builtins.len") and len(plain) == 1:
                is_copied = isinstance(node.args[0], ast.Set)  # the copy has another order than the constant
                return self.call(function.__name__, (self.lower if is_copied else self.only_read)(node.args[0]))
            return self.with_arguments(self.frame.mention(function.__name__), node)
        if description in OPERATORS:
            return self.with_arguments(self.as_value(callee), node)
        if not only_computes(description):
            name = description.removeprefix("builtins.")
            raise Unsupported(f"this call of `{name}` is not supported" if function else f"`{name}` is not supported")
        pairs = [tuple_of(ast.Constant(name), self.lower(value)) for name, value in named.items()]
        arguments = [tuple_of(*self.each(node.args)), *[tuple_of(*pairs)] * bool(pairs)]
        return self.call("through_python", self.as_value(callee), *arguments)

    def spelled_out(self, description: str, given: list[ast.expr], named: dict[str, ast.expr]) -> ast.expr | None:
        """The calls that are better as syntax."""
        name, frame, lower = description.removeprefix("builtins."), self.frame, self.lower
        match name, given, list(named):
            case "sum", [ast.GeneratorExp() as items] | [ast.GeneratorExp() as items, ast.Constant()], []:
                start = self.call("sum_start", *self.each(given[1:]))
                return self.call(
                    "fold", frame.mention("sum_step"), start, self.generator(items), frame.mention("sum_result")
                )
            case "min" | "max", [ast.GeneratorExp() as items], [] | ["default"] if _is_inert(*named.values()):
                best = self.call("fold", frame.mention(f"{name}_step"), frame.mention("ABSENT"), self.generator(items))
                return self.call("best_or_default", best, *self.each(list(named.values())))
            case "min" | "max", [_, _, *_], []:
                if len(given) <= 4:
                    return self.call("smallest" if name == "min" else "largest", *self.each(given))
            case "any" | "all", [ast.GeneratorExp() as items], []:
                search = self.generator(items)
                search.generators[-1].ifs.append(search.elt if name == "any" else ast.UnaryOp(ast.Not(), search.elt))
                search.elt = ast.Constant(True)
                return self.call("is_found" if name == "any" else "is_absent", self.call("first_of", search))
            case "next", [ast.GeneratorExp() as items, *default], [] if len(default) < 2 and _is_inert(*default):
                return self.call("or_default", self.call("first_of", self.generator(items)), *self.each(default))
            case "float", [ast.Constant(str(text))], [] if text.lower().lstrip("+-") in ("inf", "infinity"):
                return (
                    ast.Constant(float(text)) if text[0] != "-" else ast.UnaryOp(ast.USub(), ast.Constant(-float(text)))
                )
            case "dict", [], [_, *_]:
                return ast.Dict(list(map(ast.Constant, named)), self.each(list(named.values())))
            case "dataclasses.replace", [value], _:
                self.draft.attributes.add(REPLACING)
                changes = [ast.keyword(key, lower(each)) for key, each in named.items()]
                return ast.Call(ast.Attribute(lower(value), REPLACING), [], changes)
            case "isinstance", [value, classes], []:
                return self.call("builtin_isinstance", lower(value), self.tested(classes))
            case "getattr" | "hasattr", [owner, ast.Constant(str(attribute)), *default], []:
                return self.looked_up(name, owner, attribute, default)
            case "operator.itemgetter" | "operator.attrgetter", [_, *_], []:
                return self.getter(given, name.endswith("itemgetter"))
        return None

    def tested(self, classes: ast.expr) -> ast.expr:
        if isinstance(classes, ast.Tuple):
            return tuple_of(*map(self.tested, classes.elts))
        if isinstance(classes, ast.BinOp) and isinstance(classes.op, ast.BitOr):
            parts = [classes.left, classes.right]
            return tuple_of(
                *(self.call("builtin_type", part) if _is_none(part) else self.tested(part) for part in parts)
            )
        if not isinstance(found := self.resolve(classes), Known):
            return found
        if found.path not in self.draft.variables:
            self.draft.only_tested.add(found.path)
        return self.draft.variable(found.path)

    def looked_up(self, function: str, owner: ast.expr, name: str, default: list[ast.expr]) -> ast.expr | None:
        if not name.isidentifier() or name.startswith("__") or len(default) > (function == "getattr"):
            return None
        self.draft.attributes.add(name)
        if function == "getattr" and not default:
            return ast.Attribute(self.lower(owner), name)
        found = self.call("attribute_if_any", self.lower(owner), ast.Constant(name))
        if function == "hasattr":
            return self.call("is_found", found)
        return self.call("or_default", found, self.lower(default[0])) if _is_inert(*default) else None

    def getter(self, keys: list[ast.expr], takes_items: bool) -> ast.expr | None:
        if not all(isinstance(key, ast.Constant) or (isinstance(key, ast.UnaryOp) and _is_inert(key)) for key in keys):
            return None
        values = list(map(ast.literal_eval, keys))
        if not takes_items and not all(
            type(each) is str and all(map(str.isidentifier, each.split("."))) for each in values
        ):
            return None
        parts = [f"item[{each!r}]" if takes_items else f"item.{each}" for each in values]
        function: Any = ast.parse(f"lambda item: ({', '.join(parts)})", mode="eval").body
        return self.closure(_placed_at(function, keys[0]))


def _placed_at(tree: ast.AST, model: ast.AST) -> Any:
    for node in ast.walk(tree):
        ast.copy_location(node, model)
    return tree


def _is_inert(*nodes: ast.expr) -> bool:
    """Whether it makes no difference when they are evaluated."""
    parts = (part for node in nodes for part in ast.walk(node))
    return all(isinstance(part, ast.Constant | ast.UnaryOp | ast.USub | ast.Tuple | ast.Load) for part in parts)


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None
