"""Operators, and the places where a tag is recorded or bet on."""

import ast
from collections.abc import Callable
from typing import Any

from .assembler import Unit, machine_int
from .bets import LOST_BET, tags_to_bet_on
from .calls import THROUGH_C
from .language import FIRST_CLASS, NOT_IMPLEMENTED, Value
from .layouts import Operand, is_pointer, words_of
from .members import Dispatcher

ARITHMETIC = {
    "Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv", "Mod": "mod", "Pow": "pow",
    "LShift": "lshift", "RShift": "rshift", "BitAnd": "and", "BitOr": "or", "BitXor": "xor", "MatMult": "matmul",
}  # fmt: skip
COMPARISONS = {
    "Lt": ("lt", "gt"), "LtE": ("le", "ge"), "Eq": ("eq", "eq"), "NotEq": ("ne", "ne"), "Gt": ("gt", "lt"),
    "GtE": ("ge", "le"),
}  # fmt: skip
INSTRUCTIONS = {
    "Add": ("add", "fadd"), "Sub": ("sub", "fsub"), "Mult": ("mul", "fmul"), "Div": ("", "fdiv"),
    "FloorDiv": ("sdiv", ""), "Mod": ("srem", ""), "LShift": ("shl", ""), "RShift": ("ashr", ""),
    "BitAnd": ("and", ""), "BitOr": ("or", ""), "BitXor": ("xor", ""),
    "Eq": ("icmp eq", "fcmp oeq"), "NotEq": ("icmp ne", "fcmp une"), "Lt": ("icmp slt", "fcmp olt"),
    "LtE": ("icmp sle", "fcmp ole"), "Gt": ("icmp sgt", "fcmp ogt"), "GtE": ("icmp sge", "fcmp oge"),
}  # fmt: skip


class Operator(Dispatcher):
    def __init__(self, unit: Unit, role: str) -> None:
        super().__init__(unit, role)
        self.lost = ""
        self.site = 0

    def at_site(self, produce: Callable[[], Operand]) -> Operand:
        """The operands have been evaluated already. The result is recorded, or bet on."""
        if self.role != "kernel":
            with self.coldly(self.role in ("cold", "outlined")):
                return produce()
        site, self.site, unit = self.site, self.site + 1, self.unit
        seen = (unit.bets or {}).get((self.title, site), 0)
        with self.coldly(not seen):
            value = self.boxed(produce())
        if unit.bets is None:
            unit.sites.append((self.title, site))
            with self.coldly(False):
                self.ask(
                    "note_tag", Operand(unit.library["Words"], ("@tags_seen",)), machine_int(len(unit.sites)), value
                )
        if not (tags := tags_to_bet_on(seen)):
            return value
        with self.when(self.get(f"xor i1 {self.has_tag(value, tags)}, true"), is_rare=True):
            if not self.lost:
                self.lost = self.label()
                earlier, self.here = self.here, self.lost
                self.ask("note_failure", machine_int(LOST_BET), self.constant(""))
                self.jump(self.handlers[0])
                self.here = earlier
            self.jump(self.lost)
        return self.tag(tags[0], value.words[1]) if len(tags) == 1 else value._replace(tags=tags)

    def binary(self, operator: ast.AST, left: Operand, right: Operand, is_in_place: bool = False) -> Operand:
        name = type(operator).__name__
        if Value in (left.of, right.of):
            return self.at_site(lambda: self.overloaded(name, left, right, is_in_place))
        if is_pointer(left.of) and name == "Add":
            return Operand(left.of, (self.element(left, right)[1],))
        of: Any = float if float in (left.of, right.of) or name == "Div" else int
        if left.of == right.of and (is_pointer(left.of) or (left.of is bool and name not in ("Add", "Sub"))):
            of = left.of
        instruction = INSTRUCTIONS[name][of is float]
        operands = ", ".join(self.converted(each, of).words[0] for each in (left, right))
        return Operand(bool if " " in instruction else of, (self.get(f"{instruction} {words_of(of)[0]} {operands}"),))

    def overloaded(self, name: str, left: Operand, right: Operand, is_in_place: bool) -> Operand:
        """The user's own methods get their turns as in Python, and then the library has the last word."""
        left, right, spec = self.boxed(left), self.boxed(right), self.unit.spec
        result, after = self.variable(Value, is_lasting=False), self.label()

        def attempt(method: str, owner: Operand, other: Operand, condition: Callable[[], str]) -> None:
            if tags := [tag for tag in spec.methods.get(f"__{method}__", ()) if tag >= FIRST_CLASS]:
                with self.when(self.has_tag(owner, tags)), self.when(condition()):
                    self.extra_depth += THROUGH_C - 1
                    self.write(result, found := self.call_method(owner, f"__{method}__", [other], {}))
                    self.extra_depth -= THROUGH_C - 1
                    self.leave_unless(self.has_tag(found, [NOT_IMPLEMENTED]), after)

        def is_subclass() -> str:
            found = "false"
            for base, derived in spec.subclasses.items():
                both = self.get(f"and i1 {self.has_tag(left, [base])}, {self.has_tag(right, derived)}")
                found = self.get(f"or i1 {found}, {both}")
            return found

        def has_turn() -> str:
            self.ask("check_declines", left)
            if name in COMPARISONS:
                inheriting = [tag for tag in spec.named_tuples if tag not in spec.methods.get(f"__{method}__", ())]
                as_tuples = self.get(
                    f"and i1 {self.has_tag(left, inheriting)}, {self.has_tag(right, spec.named_tuples)}"
                )
                return self.get(f"xor i1 {self.get(f'or i1 {is_subclass()}, {as_tuples}')}, true")
            return self.get(f"icmp ne i64 {left.words[0]}, {right.words[0]}")

        method, reflected = COMPARISONS.get(name) or (ARITHMETIC[name], f"r{ARITHMETIC[name]}")
        if is_in_place:
            attempt(f"i{method}", left, right, lambda: "true")
        if name in COMPARISONS and spec.subclasses:
            attempt(reflected, right, left, is_subclass)
        attempt(method, left, right, lambda: "true")
        attempt(reflected, right, left, has_turn)
        if name in COMPARISONS:
            self.write(result, self.ask("compare", machine_int(list(COMPARISONS).index(name)), left, right))
        else:
            number = machine_int(list(ARITHMETIC).index(name))
            self.write(result, self.ask("arithmetic", number, left, right, self.constant(is_in_place)))
        self.go_on_at(after)
        return self.read(result)

    def compared(self, operator: ast.cmpop, left: Operand, right: Operand) -> Operand:
        if not isinstance(operator, ast.Is | ast.IsNot | ast.In | ast.NotIn):
            return self.binary(operator, left, right)
        name = "Is" if isinstance(operator, ast.Is | ast.IsNot) else "In"
        found = self.converted(self.at_site(lambda: self.ask(name, left, right)), bool)
        return self.negated(found) if isinstance(operator, ast.IsNot | ast.NotIn) else found

    def negated(self, operand: Operand) -> Operand:
        return Operand(bool, (self.get(f"xor i1 {self.converted(operand, bool).words[0]}, true"),))

    def unary(self, operator: ast.unaryop, operand: Operand) -> Operand:
        if isinstance(operator, ast.Not):
            return self.negated(operand)
        if operand.of is Value:
            return self.at_site(lambda: self.ask(type(operator).__name__, operand))
        if operand.of is float:
            return Operand(float, (self.get(f"fneg double {operand.words[0]}"),))
        instruction = "xor i64 -1" if isinstance(operator, ast.Invert) else "sub i64 0"
        return machine_int(self.get(f"{instruction}, {operand.words[0]}"))
