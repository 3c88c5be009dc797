"""Rewrites the patterns of a `match` as tests. What they capture is kept aside until the whole pattern has matched."""

import ast
from dataclasses import dataclass, field

from speedwell.compiler.heap.calls import Calls
from speedwell.compiler.heap.draft import Known, Unsupported

_MATCH_THEMSELVES = (bool, float, int, str, list, tuple, dict, set, frozenset)


def all_of(*tests: ast.expr) -> ast.expr:
    kept = [test for test in tests if getattr(test, "value", None) is not True] or [ast.Constant(True)]
    return kept[0] if len(kept) == 1 else ast.BoolOp(ast.And(), kept)


@dataclass
class Pattern:
    code: Calls
    captures: dict[str, str] = field(default_factory=dict)
    """The variable in which each waits."""

    def on(self, value: ast.expr, pattern: ast.pattern) -> ast.expr:
        """For a value that is evaluated once, and that may be `ABSENT`."""
        name = ast.Name(self.code.frame.fresh("part"))
        return all_of(self.code.call("is_found", ast.NamedExpr(name, value)), self.test(name, pattern))

    def capture(self, name: str | None, value: ast.expr) -> ast.expr:
        if not name:
            return ast.Constant(True)
        waiting = self.captures.setdefault(name, self.code.frame.fresh(f"matched_{name}"))
        return self.code.call("is_found", ast.NamedExpr(ast.Name(waiting), value))

    def test(self, subject: ast.expr, pattern: ast.pattern) -> ast.expr:
        code = self.code
        match pattern:
            case ast.MatchValue(value):
                return ast.Compare(subject, [ast.Eq()], [code.lower(value)])
            case ast.MatchSingleton(value):
                return ast.Compare(subject, [ast.Is()], [ast.Constant(value)])
            case ast.MatchAs(inner, name):
                return all_of(self.test(subject, inner) if inner else ast.Constant(True), self.capture(name, subject))
            case ast.MatchOr(options):
                return ast.BoolOp(ast.Or(), [self.test(subject, option) for option in options])
            case ast.MatchSequence(parts):
                return self.sequence(subject, parts)
            case ast.MatchMapping(keys, parts, None):
                values = (code.call("dict_get", subject, code.lower(key), code.frame.mention("ABSENT")) for key in keys)
                return all_of(code.call("matches_mapping", subject), *map(self.on, values, parts))
            case ast.MatchClass():
                return self.instance(subject, pattern)
        raise Unsupported("`**` is not supported in a pattern", pattern)

    def sequence(self, subject: ast.expr, parts: list[ast.pattern]) -> ast.expr:
        call, star = (
            self.code.call,
            next((at for at, part in enumerate(parts) if isinstance(part, ast.MatchStar)), None),
        )
        count = ast.Constant(len(parts) - (star is not None))
        tests = [ast.Compare(call("builtin_len", subject), [ast.Eq() if star is None else ast.GtE()], [count])]
        items: list[ast.expr] = []
        for at, part in enumerate(parts):
            if isinstance(part, ast.MatchStar):
                cut = ast.Slice(ast.Constant(at), ast.Constant(at + 1 - len(parts) or None))
                items.append(self.capture(part.name, ast.Subscript(call("builtin_list", subject), cut)))
            else:
                index = at - len(parts) if star is not None and at > star else at
                items.append(self.on(ast.Subscript(subject, ast.Constant(index)), part))
        return all_of(call("matches_sequence", subject), *tests, *items)

    def instance(self, subject: ast.expr, pattern: ast.MatchClass) -> ast.expr:
        code, cls = self.code, self.code.resolve(pattern.cls)
        if not isinstance(cls, Known) or not isinstance(cls.thing, type):
            raise Unsupported("the class of a pattern is not fixed", pattern)
        is_instance = code.call("builtin_isinstance", subject, code.tested(pattern.cls))
        if cls.thing in _MATCH_THEMSELVES and len(pattern.patterns) == 1 and not pattern.kwd_attrs:
            return all_of(is_instance, self.test(subject, pattern.patterns[0]))
        names = [*getattr(cls.thing, "__match_args__", ())[: len(pattern.patterns)], *pattern.kwd_attrs]
        parts = [*pattern.patterns, *pattern.kwd_patterns]
        if len(set(names)) != len(parts) or any(name.startswith("__") for name in names):
            raise Unsupported("a pattern does not fit its class", pattern)
        code.draft.attributes.update(names)
        values = [code.call("attribute_if_any", subject, ast.Constant(name)) for name in names]
        return all_of(is_instance, *map(self.on, values, parts))
