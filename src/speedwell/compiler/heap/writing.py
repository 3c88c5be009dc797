"""Prints a gathered kernel as the class that goes in the patch, and the entry that calls it."""

import ast
import copy
import re
import textwrap
from collections.abc import Iterable, Mapping

from speedwell.candidate import Region
from speedwell.compiler.heap.appending import with_appending
from speedwell.compiler.heap.classes import Table, Tables
from speedwell.compiler.heap.draft import Draft, reserved_names
from speedwell.compiler.heap.library import library
from speedwell.compiler.heap.numpy_rules import NUMPY_BASE, NUMPY_TAGS
from speedwell.compiler.heap.statements import PLACE
from speedwell.runtime.heap.cells import FROZEN_SET, SET
from speedwell.runtime.heap.links import description_of
from speedwell.runtime.heap.python_layouts import ANY_MEMO
from speedwell.runtime.native.language import CATCHABLE

_MARK = "__place_{}__"
_WIDTH = 116


def _with_places(function: ast.FunctionDef) -> str:
    """Each statement's line ends with a comment that says where the user's is."""
    places: list[str] = []

    class Marker(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> object:
            if not isinstance(node, ast.stmt | ast.ExceptHandler):
                return node
            is_elif = isinstance(node, ast.If) and [*map(type, node.orelse)] == [ast.If]
            inner = node.orelse.pop() if isinstance(node, ast.If) and is_elif else None
            node = self.generic_visit(node)
            if inner and isinstance(node, ast.If):
                node.orelse = [self.visit(inner)[-1]]  # type: ignore[index]
            if not hasattr(node, PLACE):
                return [node]
            places.append(getattr(node, PLACE))
            return [ast.Expr(ast.Name(_MARK.format(len(places) - 1))), node]

    text = ast.unparse(ast.fix_missing_locations(Marker().generic_visit(copy.deepcopy(function))))
    return re.sub(
        rf"^ *{_MARK.format('([0-9]+)')}\n(.*)",
        lambda found: f"{found[2]}  # {places[int(found[1])]}",
        text,
        flags=re.M,
    )


def _table(name: str, rows: Iterable[str], opening: str = "{", closing: str = "}") -> list[str]:
    if not (rows := list(rows)):
        return []
    whole = f"{name} = {opening}{', '.join(rows)}{',' * (opening == '(' and len(rows) == 1)}{closing}"
    return [whole] if len(whole) <= _WIDTH else [f"{name} = {opening}", *(f"    {row}," for row in rows), closing]


def _used_functions(draft: Draft) -> list[ast.FunctionDef]:
    return [function for function in draft.functions.values() if function]


def kernel_text(name: str, draft: Draft, tables: Tables, main: ast.FunctionDef, bets: Mapping[str, object]) -> str:
    tag, module, classes = draft.tag_name, draft.module, draft.classes
    base = NUMPY_BASE if NUMPY_BASE in draft.uses else "HeapKernel"

    def members(own: Table, builtin: Mapping[str, Mapping[int, object]]) -> list[str]:
        rows = []
        for attribute in sorted({*own, *(draft.attributes & builtin.keys())}):
            arms = [
                f"{library().tag_names[at]}: {getattr(each, '__name__', '')}"
                for at, each in builtin.get(attribute, {}).items()
                if draft.has_sets or at not in (SET, FROZEN_SET)
                if base == NUMPY_BASE or at not in NUMPY_TAGS
            ]
            arms += [f"{tag(cls)}: {function}" for cls, function in own.get(attribute, {}).items()]
            rows += [f"{attribute!r}: {{{', '.join(arms)}}}"] * bool(arms)
        return rows

    def described(thing: object) -> str:
        return thing if isinstance(thing, str) else description_of(thing, module, draft.attributes)

    def tags(group: Iterable[type]) -> str:
        return f"({''.join(f'{tag(cls)}, ' for cls in group).rstrip()})"

    derived = {base: [cls for cls in classes if cls is not base and base in cls.__mro__] for base in classes}
    lines = [
        *_table("links", (f"{path!r}: {described(thing)!r}" for path, thing in draft.links.items())),
        *_table("variables", (f"{own!r}: {path!r}" for path, own in draft.variables.items())),
        *_table("classes", map(repr, classes.values()), "(", ")"),
        *(f"{tag(cls)} = {draft.tag_of(cls)}" for cls in classes),
        *(f"{own} = {code}" for code, own in enumerate(draft.errors.values(), len(CATCHABLE) + 1)),
        *_table("fields", (f"{tag(cls)}: {tuple(tables.fields_of(cls))!r}" for cls in classes)),
        *(f"{group} = {tags(among)}" for group, among in tables.groups().items() if among),
        *["has_counters = True"] * ("collections_counter" in draft.uses),
        *["has_sets = True"] * draft.has_sets,
        *["has_memos = True"] * (ANY_MEMO in draft.callables),
        *_table("subclasses", (f"{tag(base)}: {tags(among)}" for base, among in derived.items() if among)),
        *(
            textwrap.wrap(f"attributes = frozenset({sorted(draft.attributes)!r})", _WIDTH, subsequent_indent="    ")
            if classes
            else ()
        ),
    ]
    for function in (main, *_used_functions(draft)):
        lines += ["", *_with_places(with_appending(function)).split("\n")]
    lines += [
        "",
        *_table("methods", members(tables.methods, library().methods)),
        *_table("getters", members(tables.getters, library().getters)),
        *_table("setters", members(tables.setters, {})),
        *_table(
            "callables",
            (f"{described(key)!r}: ({own}, {is_bound})" for key, (own, is_bound) in draft.callables.items()),
        ),
    ]
    if bets:
        lines += ["# The tags that each expression had on the captured calls. They only make it faster."]
        lines += [
            f"bet_tags = {bets['bet_tags']!r}",
            *_table("bets", (f"{own!r}: {each!r}" for own, each in bets.items() if own != "bet_tags")),
        ]
    return "\n".join([f"class {name}({base}):", *(f"    {line}".rstrip() for line in lines)]).rstrip() + "\n"


def entry_text(entry: str, kernel: str, region: Region, draft: Draft) -> str:
    """`UNBOUND` has to be mentioned, so that the guard deletes a name that comes back without a value."""
    inputs = [
        f"given_{name.strip('_')}" if name in ("module", *reserved_names()) or name.startswith("_") else name
        for name in region.inputs
    ]
    inputs = [f"{name}_{at}" if inputs.count(name) > 1 else name for at, name in enumerate(inputs)]
    call = f"{entry}_call({', '.join(['module', *inputs])})"
    lines = ['require(not sys.flags.optimize, "assertions are switched off")'] * ("assert" in draft.uses)
    if region.kind == "trips":
        lines += ["try:", f"    results = {call}", "finally:", f"    TRIP_IN_HAND[0] = {entry}_call.trip_in_hand()"]
    else:
        lines += [f"results = {call}"]
    earlier = [
        f"module.get({name!r}, UNBOUND)" if name not in region.local_names else "UNBOUND" for name in region.outputs
    ]
    if region.gives_a_value or not earlier:
        lines += ["return results"]
    else:
        lines += [
            f"earlier = {', '.join(earlier)},",
            "return tuple([old if new is UNBOUND else new for old, new in zip(earlier, results)])",
        ]
    heading = f"def {entry}({', '.join(['module', *inputs])}):"
    return "\n".join([f"{entry}_call = {kernel}()", "", "", heading, *(f"    {line}" for line in lines)]) + "\n"
