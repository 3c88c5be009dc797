"""Takes many sums side by side, one in each lane of a vector. Each keeps its order, and so all its bits.

    sums_abreast(sums, "0.0", "(x[step] - table[step, lane]) ** 2", (m, n), x, table)

does the same as

    for lane in range(m):
        sums[lane] = 0.0
        for step in range(n):
            sums[lane] += (x[step] - table[step, lane]) ** 2

A third count would be for an inner loop over `step2`, and so on. Operands come in the order of their first mention.
If `sums` is a table, the counts start with that of an outer loop over `row`.
"""

import ast
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .arithmetic import llvm_ir
from .compiling import intrinsic
from .numba_on_demand import numba
from .summation import plain_tree_sum

ABREAST_ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}


def step_names(count: int) -> list[str]:
    return ["step", *(f"step{at}" for at in range(2, count + 1))]


def operand_names(start: str, term: str) -> list[str]:
    names = dict.fromkeys(re.findall(r"(?<![\w.])[^\W\d]\w*", f"{start} {term}"))
    return [name for name in names if not re.fullmatch(r"row|lane|step\d*|np|abs", name)]


class AbreastWriter:
    """Writes the LLVM for `width` lanes, from the one that is known as `lane` on."""

    def __init__(self, context: Any, code: Any, known: dict[str, tuple[Any, Any]], width: int, of: Any) -> None:
        self.context, self.code, self.known, self.width = context, code, known, width
        self.sum_type = llvm_ir().VectorType(of, width)

    def given(self, **counters: Any) -> "AbreastWriter":
        known = self.known | {name: (numba.int64, value) for name, value in counters.items()}
        return AbreastWriter(self.context, self.code, known, self.width, self.sum_type.element)

    def in_all_lanes(self, value: Any) -> Any:
        ir = llvm_ir()
        first = self.code.insert_element(ir.VectorType(value.type, self.width)(None), value, ir.IntType(32)(0))
        return self.code.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), self.width)(None))

    def index(self, node: ast.expr) -> Any:
        match node:
            case ast.BinOp(left, op, right):
                return getattr(self.code, ABREAST_ARITHMETIC[type(op)])(self.index(left), self.index(right))
            case ast.UnaryOp(ast.USub(), operand):
                return self.code.neg(self.index(operand))
            case ast.Name(name):
                return self.context.cast(self.code, self.known[name][1], self.known[name][0], numba.int64)
        return llvm_ir().IntType(64)(ast.literal_eval(node))

    def value(self, node: ast.expr) -> Any:
        code, ir = self.code, llvm_ir()
        match node:
            case ast.Constant(number):
                return self.in_all_lanes(ir.DoubleType()(number))
            case ast.Name(name):
                return self.in_all_lanes(self.known[name][1])
            case ast.Subscript(ast.Name(name), place):
                return self.elements(*self.known[name], place.elts if isinstance(place, ast.Tuple) else [place])
            case ast.UnaryOp(ast.USub(), operand):
                return code.fneg(self.value(operand))
            case ast.BinOp(base, ast.Pow(), ast.Constant(2)):
                return code.fmul(root := self.value(base), root)
            case ast.BinOp(left, op, right):
                return getattr(code, f"f{ABREAST_ARITHMETIC[type(op)]}")(self.value(left), self.value(right))
            case ast.Call(ast.Attribute(_, "double"), [whole]):  # of an index
                return self.lane_by_lane(lambda one: code.sitofp(one.index(whole), ir.DoubleType()))
            case ast.Call(ast.Attribute(_, "float64"), [operand]):
                narrow, wide = self.value(operand), ir.VectorType(ir.DoubleType(), self.width)
                if narrow.type.element == ir.FloatType():
                    return code.fpext(narrow, wide)
                is_signed = self.known[re.split(r"\W", ast.unparse(operand))[0]][0].dtype.signed
                return (code.sitofp if is_signed else code.uitofp)(narrow, wide)
            case ast.Call(ast.Name("abs" as name) | ast.Attribute(_, "sqrt" as name), [operand]):
                of = (given := self.value(operand)).type
                name = f"llvm.{name.replace('abs', 'fabs')}.v{self.width}{of.element.intrinsic_name}"
                function = code.module.globals.get(name) or ir.Function(code.module, ir.FunctionType(of, [of]), name)
                return code.call(function, [given])
        raise NotImplementedError(ast.unparse(node))

    def lane_by_lane(self, number: Callable[["AbreastWriter"], Any]) -> Any:
        ir, first = llvm_ir(), self.known["lane"][1]
        numbers = [number(self.given(lane=self.code.add(first, first.type(lane)))) for lane in range(self.width)]
        found = ir.VectorType(numbers[0].type, self.width)(None)
        for lane, each in enumerate(numbers):
            found = self.code.insert_element(found, each, ir.IntType(32)(lane))
        return found

    def elements(self, of: Any, array: Any, index: list[ast.expr]) -> Any:
        code, parts = self.code, self.context.make_array(of)(self.context, self.code, array)

        def address(one: AbreastWriter) -> Any:
            return numba.core.cgutils.get_item_pointer(self.context, code, of, parts, list(map(one.index, index)))

        moving = [at for at in index if re.search(r"\blane\b", ast.unparse(at))]
        if not moving:
            return self.in_all_lanes(code.load(address(self), align=1))
        if of.layout == "C" and moving == index[-1:] and re.match(r"lane($| [-+])", ast.unparse(index[-1])):
            lanes = llvm_ir().VectorType(self.context.get_data_type(of.dtype), self.width)
            return code.load(code.bitcast(address(self), lanes.as_pointer()), align=1)
        return self.lane_by_lane(lambda one: code.load(address(one), align=1))

    def add_to(self, total: Any, term: ast.expr) -> None:
        self.code.store(self.code.fadd(self.code.load(total), self.value(term)), total)

    def in_turn(self, totals: list[tuple[Any, Any]], term: ast.expr, counts: dict[str, Any]) -> None:
        """Each total comes with its row."""
        if counts:
            (name, count), *inner = counts.items()
            with numba.core.cgutils.for_range(self.code, count) as loop:
                self.given(**{name: loop.index}).in_turn(totals, term, dict(inner))
        for row, total in () if counts else totals:
            self.given(row=row).add_to(total, term)

    @contextmanager
    def as_long_as(self, holds: Callable[[], Any]) -> Iterator[None]:
        test, body, after = (self.code.append_basic_block() for _ in range(3))
        self.code.branch(test)
        self.code.position_at_end(test)
        self.code.cbranch(holds(), body, after)
        self.code.position_at_end(body)
        yield
        self.code.branch(test)
        self.code.position_at_end(after)

    def pairwise(self, total: Any, term: ast.expr, counts: dict[str, Any]) -> None:
        """As in `summation.py`. A stack holds where each halved run ends, and the sum of its first half."""
        code, tools, (count, longest) = self.code, numba.core.cgutils, counts.values()
        word, load, below = count.type, code.load, functools.partial(code.icmp_signed, "<")
        first, stop, top = (tools.alloca_once_value(code, word(0)) for _ in range(3))
        ends, halves = tools.alloca_once(code, word, 40), tools.alloca_once(code, self.sum_type, 40)
        part = tools.alloca_once(code, self.sum_type)

        def on_top(stack: Any) -> Any:
            return code.gep(stack, [load(top)])

        with self.as_long_as(lambda: below(load(first), count)):
            with code.if_then(code.icmp_signed("==", load(top), word(0))):
                left = code.sub(count, load(first))
                code.store(code.add(load(first), code.select(below(longest, left), longest, left)), stop)
                code.store(word(-1), ends)
            with self.as_long_as(lambda: below(word(128), code.sub(load(stop), load(first)))):
                code.store(code.add(load(top), word(1)), top)
                code.store(load(stop), on_top(ends))
                half = code.and_(code.lshr(code.sub(load(stop), load(first)), word(1)), word(-8))
                code.store(code.add(load(first), half), stop)
            self.short_run(part, term, load(first), load(stop))
            with self.as_long_as(lambda: code.icmp_signed("==", load(on_top(ends)), load(stop))):
                code.store(code.fadd(load(on_top(halves)), load(part)), part)
                code.store(code.sub(load(top), word(1)), top)
            code.store(load(stop), first)
            with code.if_else(below(word(0), load(top))) as (is_a_half, is_a_run):
                with is_a_half:
                    code.store(load(part), on_top(halves))
                    code.store(load(on_top(ends)), stop)
                with is_a_run:
                    code.store(code.fadd(load(total), load(part)), total)

    def short_run(self, total: Any, term: ast.expr, first: Any, stop: Any) -> None:
        """Its eight partial sums are taken four at a time, for want of registers."""
        code, tools, word, zeros = self.code, numba.core.cgutils, first.type, self.sum_type([-0.0] * self.width)
        rest = code.sub(stop, code.and_(code.sub(stop, first), word(7)))
        code.store(zeros, total)
        with code.if_then(code.icmp_signed("<", first, rest)):
            for skipped in (0, 4):
                partial = [tools.alloca_once_value(code, zeros) for _ in range(4)]
                with tools.for_range_slice(code, code.add(first, word(skipped)), rest, word(8)) as (step, _):
                    for offset, each in enumerate(partial):
                        self.given(step=code.add(step, word(offset))).add_to(each, term)
                a, b, c, d = map(code.load, partial)
                code.store(code.fadd(code.load(total), code.fadd(code.fadd(a, b), code.fadd(c, d))), total)
        with tools.for_range_slice(code, rest, stop, word(1)) as (step, _):
            self.given(step=step).add_to(total, term)


class taken_abreast(intrinsic):
    """A kernel runs vector code. Python runs the decorated function on the start, the term and the counts of steps."""

    def __init__(self, add_up: Callable[..., Any]) -> None:
        def definition(context: Any, sums: Any, start: Any, term: Any, counts: Any, *operands: Any) -> Any:
            if not all(isinstance(text, numba.types.StringLiteral) for text in (start, term)):
                return None
            return numba.float64(sums, start, term, counts, numba.types.StarArgTuple.from_types(operands)), self.write

        definition.__name__, self.add_up = add_up.__name__, add_up
        super().__init__(definition)

    def __call__(self, *arguments: Any) -> float:
        sums, start, term, counts, *operands = arguments
        rows, lanes, *counts = (1, *counts) if sums.ndim == 1 else counts
        known = {"np": np, "lane": np.arange(lanes), **dict(zip(operand_names(start, term), operands, strict=True))}
        known["row"] = np.arange(rows)[:, None]
        if rows and lanes:
            at_step = eval(f"lambda {'=0, '.join(step_names(len(counts)))}=0: {term}", known)
            np.atleast_2d(sums)[:rows, :lanes] = self.add_up(eval(start, known), at_step, *counts)
        return 0.0

    def write(self, context: Any, code: Any, signature: Any, given: Any) -> Any:
        tools, (array, start, term, count_types, types) = numba.core.cgutils, signature.args
        names = operand_names(start.literal_value, term.literal_value)
        start, term = (ast.parse(text.literal_value, mode="eval").body for text in (start, term))
        known = dict(zip(names, zip(types, tools.unpack_tuple(code, given[4]), strict=True), strict=True))
        sizes = zip(tools.unpack_tuple(code, given[3]), count_types, strict=True)
        one_row = [context.get_constant(numba.int64, 1)] * (array.ndim == 1)
        rows, lanes, *steps = *one_row, *(context.cast(code, *size, numba.int64) for size in sizes)
        counts = dict(zip(step_names(len(steps)), steps, strict=True))
        sums, of = context.make_array(array)(context, code, given[0]), context.get_data_type(array.dtype)
        word, narrow = lanes.type, 512 // array.dtype.bitwidth
        is_pairwise = self.__name__.startswith("pairwise")

        def up_to(position: Any, last: Any) -> Any:
            return code.select(code.icmp_signed("<", position, last), position, last)

        def take(width: int, first: Any, stop: Any) -> None:
            """A last vector that is not full overlaps the one before it. Two rows share their loads, if they fit."""
            height = 1 if is_pairwise else array.ndim
            with (
                tools.for_range_slice(code, first, stop, word(width)) as (lane, _),
                tools.for_range_slice(code, word(0), rows, word(height)) as (top, _),
            ):
                lane = up_to(lane, code.sub(lanes, word(width)))
                writer = AbreastWriter(context, code, known, width, of).given(lane=lane, row=top)
                own = [up_to(code.add(top, word(below)), code.sub(rows, word(1))) for below in range(height)]
                totals = [(row, tools.alloca_once_value(code, writer.given(row=row).value(start))) for row in own]
                if is_pairwise:
                    writer.pairwise(totals[0][1], term, counts)
                else:
                    writer.in_turn(totals, term, counts)
                for row, total in totals:
                    place = tools.get_item_pointer(context, code, array, sums, [row, lane][-array.ndim :])
                    code.store(code.load(total), code.bitcast(place, total.type), align=1)

        with code.if_else(code.icmp_signed("<", lanes, word(narrow))) as (few, many):
            with few:
                take(1, word(0), lanes)
            with many:
                done = word(0)
                if (
                    not is_pairwise
                ):  # Its additions wait for each other, so a narrow vector takes as long as a wide one.
                    done = code.and_(code.add(lanes, word(narrow - 1)), word(-2 * narrow))
                    done = code.select(code.icmp_signed("<", lanes, word(2 * narrow)), word(0), done)
                    take(2 * narrow, word(0), done)
                take(narrow, done, lanes)
        return context.get_constant(numba.float64, 0.0)


@taken_abreast
def sums_abreast(total: Any, term: Callable[..., Any], *counts: int) -> Any:
    for steps in itertools.product(*map(range, counts)):
        total = total + term(*steps)
    return total


@taken_abreast
def pairwise_sums_abreast(total: Any, term: Callable[..., Any], count: int, longest: int) -> Any:
    """In NumPy's order. In place of a third count comes the length of its longest run."""
    for first in range(0, count, longest):
        total = total + plain_tree_sum(list(map(term, range(first, min(first + longest, count)))))
    return total
