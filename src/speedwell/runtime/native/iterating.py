"""Translates loops, and the special forms. `range`, `zip` and the like in a loop's head make no object."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

from .assembler import machine_int
from .calls import THROUGH_C, joined_parts, parts_in
from .expressions import Evaluator
from .language import ABSENT, FIRST_CLASS, Slots, Value, Words
from .layouts import Operand, struct_layout

Cursor = Callable[[str], Operand]
"""Gives the next item, or else jumps to this label."""
STRIP_TRIPS = 64


class Looper(Evaluator):
    def trips(self, node: ast.expr) -> Cursor:
        """The cursor of a whole loop, whose head must come next. It counts the trips as work."""
        if self.role == "kernel" and isinstance(node, ast.Call) and len(node.args) in (1, 2) and not node.keywords:
            if self.meaning(node.func) in (range, self.unit.library[range]) and ast.Starred not in map(type, node.args):
                return self.in_strips([self.converted(each, int) for each in list(map(self.value, node.args))])
        cursor = self.cursor(node)

        def step(end: str) -> Operand:
            self.begin_trip(item := cursor(end))
            return item

        return step

    def in_strips(self, bounds: list[Operand]) -> Cursor:
        """Each strip is paid for beforehand. With no poll among its trips, what they read can stay in registers."""
        current, last = map(self.kept, [machine_int(0), *bounds][-2:])
        self.go_on_at(next_strip := self.label())
        [first], [limit] = self.read(current).words, self.read(last).words
        left = self.get(f"sub i64 {limit}, {first}")
        left = self.get(f"select i1 {self.get(f'icmp slt i64 {first}, {limit}')}, i64 {left}, i64 0")
        count = self.get(f"select i1 {self.get(f'icmp ult i64 {left}, {STRIP_TRIPS}')}, i64 {left}, i64 {STRIP_TRIPS}")
        strip_end = self.kept(machine_int(self.get(f"add nsw i64 {first}, {count}")))
        with self.coldly(False):
            self.ask("spend", machine_int(count))

        def advance(end: str) -> Operand:
            [number], [stop], [limit] = (self.read(each).words for each in (current, strip_end, last))
            with self.when(self.get(f"icmp sge i64 {number}, {stop}")):
                self.leave_if(self.get(f"icmp slt i64 {number}, {limit}"), next_strip, is_rare=True)
                self.jump(end)
            self.write(current, machine_int(self.get(f"add nsw i64 {number}, 1")))
            return machine_int(number)

        return advance

    def cursor(self, node: ast.expr) -> Cursor:
        if isinstance(node, ast.Call) and not node.keywords and ast.Starred not in map(type, node.args):
            callee, library = self.meaning(node.func), self.unit.library
            if callee in (range, library[range]) and 1 <= len(node.args) <= 3:
                return self.counting([self.converted(each, int) for each in list(map(self.value, node.args))])
            if callee in (zip, library[zip]) and node.args:
                parts = list(map(self.cursor, node.args))
                return lambda end: joined_parts([part(end) for part in parts])
            if callee in (enumerate, library[enumerate]) and 1 <= len(node.args) <= 2:
                inner = self.cursor(node.args[0])
                first = self.converted(self.value(node.args[1]), int) if node.args[1:] else machine_int(0)
                self.ask("check_range", first, first, machine_int(1))
                numbers = self.counting([first, machine_int(2**63 - 1)])
                return lambda end: joined_parts([inner(end), numbers(end)][::-1])
            if callee is library[reversed] and len(node.args) == 1:
                return self.walking(node.args[0], "reversible", "last_position", "previous_item")
        return self.walking(node, "walkable", "first_position", "next_item")

    def walking(self, node: ast.expr, prepare: str, begin: str, proceed: str) -> Cursor:
        given = self.watched(node)
        walked = self.at_site(lambda: self.ask(prepare, given))
        source, position = self.kept(walked), self.kept(self.ask(begin, walked))

        def step(end: str) -> Operand:
            def advance() -> Operand:
                item, following = parts_in(self.ask(proceed, self.known(self.read(source)), self.read(position)))
                self.write(position, following)
                self.leave_if(self.has_tag(item, [ABSENT.tag]), end)
                return item

            return self.at_site(advance)

        return step

    def known(self, value: Operand) -> Operand:
        """A generator's frame does not remember that a tag is constant."""
        return self.tag(value.tags[0], value.words[1]) if value.tags and len(value.tags) == 1 else value

    def counting(self, bounds: list[Operand]) -> Cursor:
        start, stop, step = [machine_int(0)] * (len(bounds) == 1) + bounds + [machine_int(1)] * (len(bounds) < 3)
        if len(bounds) == 3:
            self.ask("check_range", start, stop, step)
        current, last, stride = self.kept(start), self.kept(stop), self.kept(step)

        def advance(end: str) -> Operand:
            [number], [limit], [by] = (self.read(each).words for each in (current, last, stride))
            is_over = self.get(f"icmp sge i64 {number}, {limit}")
            if len(bounds) == 3:
                is_under = self.get(f"icmp sle i64 {number}, {limit}")
                is_over = self.get(f"select i1 {self.get(f'icmp sgt i64 {by}, 0')}, i1 {is_over}, i1 {is_under}")
            self.leave_if(is_over, end)
            self.write(current, machine_int(self.get(f"add nsw i64 {number}, {by if len(bounds) == 3 else 1}")))
            return machine_int(number)

        return advance

    def begin_trip(self, item: Operand | None = None) -> None:
        """The library's own loops over memory are short, or say what they spend."""
        if self.role == "kernel" or (item and item.of is not int):
            with self.coldly(False):
                self.ask("spend", machine_int(1))

    def each_of(self, clauses: Sequence[ast.comprehension], body: Callable[[], object]) -> None:
        if not clauses:
            body()
            return
        cursor, head, end = self.trips(clauses[0].iter), self.label(), self.label()
        self.go_on_at(head)
        self.extra_depth += 1  # it is a function of its own before Python 3.12
        self.assign(clauses[0].target, cursor(end))
        for condition in clauses[0].ifs:
            self.leave_unless(self.test(condition), head)
        self.each_of(clauses[1:], body)
        self.extra_depth -= 1
        self.jump(head)
        self.here = end

    def folded(self, step: Any, start: Operand, items: ast.GeneratorExp) -> Operand:
        total = self.variable(start.of, is_lasting=False)
        self.write(total, start)

        def add() -> None:
            item = self.value(items.elt)
            self.write(total, self.converted(self.call(step, [self.read(total), item]), total.of))

        self.extra_depth += THROUGH_C - 1
        self.each_of(items.generators, add)
        self.extra_depth -= THROUGH_C - 1
        return self.read(total)

    def first_of(self, items: ast.GeneratorExp) -> Operand:
        ends = []

        def leave() -> None:
            ends.append((self.boxed(self.value(items.elt)), self.here))
            self.here = self.label()

        self.extra_depth += THROUGH_C - 1
        self.each_of(items.generators, leave)
        self.extra_depth -= THROUGH_C - 1
        return self.merged([*ends, (self.constant(ABSENT), self.here)])

    def special(self, name: str, arguments: list[Any]) -> Operand:
        spec = self.unit.spec
        form: list[Any] = [name, *arguments]
        match form:
            case "python", source:
                return self.python_object(ast.unparse(source))
            case "size_of", struct:
                return machine_int(struct_layout(self.meaning(struct))[1])
            case "fields_in", tag:
                return machine_int(len(spec.fields[self.meaning(tag)]))
            case "has_method", owner, ast.Constant(method):
                tags = [tag for tag in spec.methods.get(method, ()) if tag >= FIRST_CLASS]
                return Operand(bool, (self.has_tag(self.value(owner), tags),))
            case "is_among", owner, ast.Constant(str(group)):
                return Operand(bool, (self.has_tag(self.value(owner), getattr(spec, group)),))
            case "kernel_has", ast.Constant(str(group)):
                return self.constant(bool(getattr(spec, group)))
            case "attribute_if_any", owner, ast.Constant(str(attribute)):
                return self.get_attribute(self.watched(owner), attribute, may_lack=True)
            case "as_it_is", ast.Name(variable):
                return self.read(self.variables[variable])
            case "as_it_is", ast.Attribute(_, variable):
                return self.load(Value, self.offset("@statics", list(spec.variables).index(variable), 16))
            case "code_of", function, ast.Constant(is_bound):
                return self.adapter(self.meaning(function), bool(is_bound))
            case "code_numbered", number:
                codes = [self.adapter(*each).words[0] for each in [(spec.main, False), *spec.callables.values()]]
                table = f"[{len(codes)} x i64] [{', '.join(f'i64 {code}' for code in codes)}]"
                self.unit.add(f"@codes = internal constant {table}")
                return self.load(int, self.offset("@codes", self.value(number).words[0], 8))
            case "call_code", code, *rest:
                callee = self.converted(self.value(code), Words).words[0]
                given = [
                    self.converted(self.value(each), of) for each, of in zip(rest, [Value, Slots, int], strict=True)
                ]
                self.goes_deeper = True
                return self.called(callee, given, Value, 0)
            case "fold", step, start, items, *finish:
                state = self.folded(self.meaning(step), self.unboxed(start), items)
                return self.at_site(lambda: self.call(self.meaning(finish[0]), [state]) if finish else state)
            case "first_of", items:
                return self.first_of(items)
            case ("all_statics",):
                return Operand((Words, int), ("@statics", self.get("load i64, ptr @static_words")))
        raise AssertionError(f"a wrong use of {name}")

    def unboxed(self, node: ast.expr) -> Operand:
        """A call of the library whose result stays in registers, even in the user's code."""
        if isinstance(node, ast.Call) and hasattr(callee := self.meaning(node.func), "role"):
            return self.call(callee, *self.arguments(node))
        return self.value(node)
