"""Makes the written code fit to read: nothing unused, no copies, and no line for a value that is read once."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterator

from speedwell.compiler.ir.origins import Place
from speedwell.compiler.tensors.emit.code import Code, is_provisional
from speedwell.compiler.tensors.emit.naming import give_names, names_in, targets_of

DEFAULT_DEVICE = "torch.get_default_device()"
_WIDEST_STATEMENT = 104
_CONVERSIONS = {"float32": "float", "float64": "double", "int64": "long"}
_Compound = ast.If | ast.For | ast.While


def finished(code: Code, reusable: Collection[str], with_places: bool) -> list[str]:
    """All the lines. The `reusable` names of the prologue may be given to other values once theirs is done with."""
    lines = list(code.suites[0].flattened())
    tree = ast.parse("\n".join(line.text for line in lines).replace(f", device={DEFAULT_DEVICE}", ""))
    tree.body = _pruned(tree.body, _needed(tree, code.checks))
    _inline_views(tree, code)
    _inline(tree.body, Counter(node.id for node in names_in(tree)), code)
    _defaults_first(tree.body)
    give_names(tree, code, reusable)
    tree.body = _shortened(tree.body)
    places = [line.place if with_places else None for line in lines]
    several_files = len({place.path for place in places if place}) > 1
    result, shown = [], None
    for text, number in _printed(tree.body):
        place: Place | None = places[number - 1] if number and not text.lstrip().startswith("require") else None
        comment = f"  # {place if several_files else f'line {place.line}'}" if place and place != shown else ""
        text = re.sub(r"\.to\(torch\.(float32|float64|int64)\)", _conversion, text)
        result.append(re.sub(r"(, -?[01]\.0, -?[01]\.0\))\.double\(\)(?=\.float\(\))", r"\1", text) + comment)
        shown = place or shown
    return result


def _conversion(call: re.Match[str]) -> str:
    return f".{_CONVERSIONS[call[1]]}()"


def _printed(body: list[ast.stmt], indent: str = "") -> Iterator[tuple[str, int]]:
    """Each line, with the number that it was written under."""
    for stmt in body:
        lines = ast.unparse(stmt).split("\n")
        yield indent + lines[0], stmt.lineno
        if isinstance(stmt, _Compound):
            yield from _printed(stmt.body, indent + "    ")
            match stmt.orelse:
                case [ast.If()]:
                    (first, number), *rest = _printed(stmt.orelse, indent)
                    yield from [(f"{indent}el{first.lstrip()}", number), *rest]
                case [_, *_]:
                    yield from [(f"{indent}else:", 0), *_printed(stmt.orelse, indent + "    ")]
        else:
            yield from ((indent + line, 0) for line in lines[1:])


def _needed(tree: ast.Module, checks: set[str]) -> set[str]:
    needed, size = set(checks), -1
    while size != len(needed):
        size = len(needed)
        for stmt in reversed([node for node in ast.walk(tree) if isinstance(node, ast.stmt)]):
            if isinstance(stmt, ast.If | ast.For):
                needed.update(name.id for name in names_in(stmt.test if isinstance(stmt, ast.If) else stmt.iter))
            elif not isinstance(stmt, ast.While) and ((targets := targets_of(stmt)) is None or targets & needed):
                needed.update(name.id for name in names_in(stmt))
    return needed


def _pruned(body: list[ast.stmt], needed: set[str]) -> list[ast.stmt]:
    kept: list[ast.stmt] = []
    for stmt in body:
        if isinstance(stmt, _Compound):
            stmt.body, stmt.orelse = _pruned(stmt.body, needed), _pruned(stmt.orelse, needed)
            if stmt.body or stmt.orelse or isinstance(stmt, ast.While):
                kept.append(stmt)
        elif not isinstance(stmt, ast.Pass) and ((targets := targets_of(stmt)) is None or targets & needed):
            kept.append(stmt)
    return kept


class _Substitution(ast.NodeTransformer):
    """Only where the value is computed once, or is a comparison that may as well be skipped."""

    def __init__(self, name: str, value: ast.expr) -> None:
        self.name, self.value, self.done = name, ast.unparse(value), False
        self.is_comparison = isinstance(value, ast.Compare) and "in_range(" not in self.value

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id != self.name or isinstance(node.ctx, ast.Store):
            return node
        self.done = True
        return ast.parse(self.value, mode="eval").body

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return self.generic_visit(node) if self.is_comparison else node

    visit_IfExp = visit_ListComp = visit_GeneratorExp = visit_Lambda  # type: ignore[assignment]


def _inline_views(tree: ast.Module, code: Code) -> None:
    """`i[:, None]` says more than any name for it."""
    stores = Counter(node.id for node in names_in(tree) if isinstance(node.ctx, ast.Store))
    for stmt in [node for node in ast.walk(tree) if isinstance(node, ast.Assign)]:
        found = re.fullmatch(r"(\w+) = (\w+)\[((None|:|, )+|:, 0)\]", ast.unparse(stmt))
        if (
            found
            and is_provisional(found[1])
            and found[1] not in code.stems
            and stores[found[1]] == 1 >= stores[found[2]]
        ):
            _Substitution(found[1], stmt.value).visit(tree)
    tree.body = _pruned(tree.body, _needed(tree, code.checks))


def _inline(body: list[ast.stmt], mentions: Counter[str], code: Code) -> None:
    for stmt in list(body):
        if isinstance(stmt, _Compound):
            _inline(stmt.body, mentions, code)
            _inline(stmt.orelse, mentions, code)
        if not isinstance(stmt, ast.Assign) or not isinstance(target := stmt.targets[0], ast.Name):
            continue
        if not is_provisional(target.id) or target.id in code.stems or mentions[target.id] != 2:
            continue
        read = {name.id for name in names_in(stmt.value)}
        for later in body[body.index(stmt) + 1 :]:
            head = later.test if isinstance(later, ast.If) else later.iter if isinstance(later, ast.For) else later
            if any(name.id == target.id for name in names_in(head)) and not isinstance(later, ast.While):
                if (
                    isinstance(getattr(later, "value", None), ast.Name)
                    or _width(head, code) + _width(stmt.value, code) <= _WIDEST_STATEMENT
                ):
                    change = _Substitution(target.id, stmt.value)
                    if head is later:
                        change.visit(later)
                    else:
                        setattr(later, "test" if isinstance(later, ast.If) else "iter", change.visit(head))
                    if change.done:
                        body.remove(stmt)
                break
            # It may move past other values and checks, but not past anything that could change what it reads.
            is_check = isinstance(later, ast.Expr) and ast.unparse(later).startswith("require")
            if not is_check and ((targets := targets_of(later)) is None or targets & read):
                break


def _width(node: ast.AST, code: Code) -> int:
    """Roughly, once the values have their names. The reason that a check gives may go on a line of its own."""
    text = re.sub(r"^(require\(.*), '.*'", r"\1", ast.unparse(node)).replace(".to(torch.", ".")
    return len(re.sub(r"\b_t\d+", lambda name: code.stems.get(name[0], code.hints.get(name[0], "a_noun")), text))


def _defaults_first(body: list[ast.stmt]) -> None:
    """An `else` that only assigns constants goes in front of its `if`."""
    for stmt in [each for each in body if isinstance(each, _Compound)]:
        _defaults_first(stmt.body)
        _defaults_first(stmt.orelse)
        if not isinstance(stmt, ast.If):
            continue
        read = {name.id for name in names_in(stmt) if isinstance(name.ctx, ast.Load)}
        for default in list(stmt.orelse):
            match default:
                case ast.Assign([ast.Name(name)], ast.Constant()) if is_provisional(name) and name not in read:
                    stmt.orelse.remove(default)
                    body.insert(body.index(stmt), default)


def _shortened(body: list[ast.stmt]) -> list[ast.stmt]:
    """Without `x = x`, an `if` that holds nothing but another, or a list that starts empty only to be appended to."""
    result: list[ast.stmt] = []
    for stmt in body:
        if isinstance(stmt, _Compound):
            stmt.body, stmt.orelse = _shortened(stmt.body), _shortened(stmt.orelse)
        match stmt, result[-1:]:
            case ast.Assign([ast.Name(target)], ast.Name(source)), _ if target == source:
                continue
            case ast.Assign([ast.Name("_")], value), _:
                stmt = ast.copy_location(ast.Expr(value), stmt)
            case ast.If(_, [], []), _:
                continue
            case ast.If(test, [], otherwise), _:
                stmt.test, stmt.body, stmt.orelse = ast.UnaryOp(ast.Not(), test), otherwise, []
            case ast.If(test, [ast.If(more, inner, [])], []), _:
                stmt.test, stmt.body = ast.BoolOp(ast.And(), [*_conjuncts(test), *_conjuncts(more)]), inner
            case ast.For(body=[]) | ast.While(body=[]), _:
                stmt.body = [ast.copy_location(ast.Pass(), stmt)]
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(items), "append"), [item])), [
                ast.Assign([ast.Name(made)], ast.List([]) as empty)
            ] if items == made and all(name.id != made for name in names_in(item)):
                empty.elts.append(item)
                continue
        result.append(stmt)
    return result


def _conjuncts(test: ast.expr) -> list[ast.expr]:
    return test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]
