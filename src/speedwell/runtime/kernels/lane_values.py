"""Numba's type for a number in each of several lanes, which is an LLVM vector, and how those reach memory.

A *mask* is such a value of booleans, and tells which lanes take part. What the others hold is of no account, so
whatever could fail or touch memory leaves them out. A plain number serves wherever lanes do, and stands in them all.
"""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from .arithmetic import llvm_ir
from .compiling import intrinsic
from .numba_on_demand import numba


@functools.cache
def lane_types() -> Any:
    """They can be defined only once Numba is imported."""
    types, extending = numba.types, numba.extending

    class Lanes(types.Type):  # type: ignore[name-defined, misc]
        def __init__(self, dtype: Any, width: int) -> None:
            self.dtype, self.width = dtype, width
            super().__init__(f"lanes({dtype}, {width})")

        def unify(self, typing: Any, other: Any) -> Any:
            dtype = typing.unify_pairs(self.dtype, type_in_lane(other))
            return dtype and Lanes(dtype, self.width)

    class Unset(types.Dummy):  # type: ignore[name-defined, misc]
        def unify(self, typing: Any, other: Any) -> Any:
            return types.unliteral(other)

    @extending.register_model(Lanes)
    class LanesModel(extending.models.PrimitiveModel):  # type: ignore[name-defined, misc]
        def __init__(self, manager: Any, of: Any) -> None:
            part = llvm_ir().VectorType(manager[real_type(of.dtype)].get_value_type(), of.width)
            super().__init__(manager, of, llvm_ir().ArrayType(part, 2) if of.dtype in types.complex_domain else part)

    def widened(context: Any, builder: Any, old: Any, new: Any, value: Any) -> Any:
        strip = LaneWriter(context, builder, new.width)
        return strip.packed(strip.parts(value, old, new.dtype))

    extending.register_model(Unset)(extending.models.OpaqueModel)
    extending.lower_cast(Unset, types.Any)(lambda context, builder, old, new, value: context.get_constant_null(new))
    for source in (types.Number, types.Boolean, Lanes):
        extending.lower_cast(source, Lanes)(widened)
    return SimpleNamespace(Lanes=Lanes, unset=Unset("unset"))


def is_in_lanes(of: Any) -> bool:
    return isinstance(of, lane_types().Lanes)


def type_in_lane(of: Any) -> Any:
    return of.dtype if is_in_lanes(of) else numba.types.unliteral(of)


def real_type(of: Any) -> Any:
    return getattr(of, "underlying_float", of)


def number_kind(of: Any) -> str:
    """NumPy's letter for it."""
    return str(numba.np.numpy_support.as_dtype(of).kind)


class LaneWriter:
    """Writes vector instructions. A value is a list of parts: one vector, or the two of a complex number."""

    def __init__(self, context: Any, builder: Any, width: int) -> None:
        self.context, self.builder, self.width, self.ir = context, builder, width, llvm_ir()

    def vector(self, element: Any) -> Any:
        return self.ir.VectorType(element, self.width)

    def spread(self, number: Any) -> Any:
        index = self.ir.IntType(32)
        first = self.builder.insert_element(self.vector(number.type)(None), number, index(0))
        return self.builder.shuffle_vector(first, first, self.vector(index)(None))

    def like(self, vector: Any, constant: float) -> Any:
        return self.spread(vector.type.element(constant))

    def counting(self, first: Any) -> Any:
        return self.builder.add(self.spread(first), self.vector(first.type)(list(range(self.width))))

    def split(self, value: Any, of: Any) -> list[Any]:
        return [self.builder.extract_value(value, at) for at in (0, 1)] if number_kind(of) == "c" else [value]

    def packed(self, parts: list[Any]) -> Any:
        return numba.core.cgutils.pack_array(self.builder, parts) if parts[1:] else parts[0]

    def parts(self, value: Any, old: Any, new: Any) -> list[Any]:
        """Of a number or of lanes of the type `old`, converted to lanes of the number type `new`."""
        if old == lane_types().unset:
            value, old = self.context.get_constant_null(new), new
        if not is_in_lanes(old):
            return list(map(self.spread, self.split(self.context.cast(self.builder, value, old, new), new)))
        parts = [self.converted(part, real_type(old.dtype), real_type(new)) for part in self.split(value, old.dtype)]
        return [*parts, parts[0].type(None)][: 1 + (number_kind(new) == "c")]

    def converted(self, vector: Any, old: Any, new: Any) -> Any:
        builder, to = self.builder, self.vector(self.context.get_value_type(new))
        kinds, grows = number_kind(old) + number_kind(new), getattr(old, "bitwidth", 1) < getattr(new, "bitwidth", 1)
        if vector.type == to:
            return vector
        if kinds[1] == "b":
            return (builder.fcmp_unordered if kinds[0] == "f" else builder.icmp_signed)("!=", vector, vector.type(None))
        if kinds in ("fi", "fu"):  # The plain instruction would make poison of what an idle lane holds.
            return self.call(f"llvm.fpto{'s' if kinds == 'fi' else 'u'}i.sat", to, vector, named=(to, vector.type))
        if kinds[1] == "f":
            from_float = builder.fpext if grows else builder.fptrunc
            return {"f": from_float, "i": builder.sitofp}.get(kinds[0], builder.uitofp)(vector, to)
        return (builder.trunc if not grows else builder.sext if kinds[0] == "i" else builder.zext)(vector, to)

    def call(self, name: str, result: Any, *operands: Any, named: tuple[Any, ...] = ()) -> Any:
        """One of LLVM's intrinsics, whose name ends in the types that are `named`, or else in the result's."""

        def suffix(of: Any) -> str:
            if isinstance(of, self.ir.VectorType):
                return f"v{of.count}{suffix(of.element)}"
            return "p0" if of.is_pointer else str(of.intrinsic_name)

        shape = self.ir.FunctionType(result, [operand.type for operand in operands])
        name = ".".join([name, *map(suffix, named or (result,))])
        return self.builder.call(numba.core.cgutils.get_or_insert_function(self.builder.module, shape, name), operands)

    def bits(self, mask: Any) -> Any:
        return self.builder.bitcast(mask, self.ir.IntType(self.width))

    def any(self, mask: Any) -> Any:
        return numba.core.cgutils.is_not_null(self.builder, self.bits(mask))

    def stored_form(self, vector: Any) -> Any:
        is_mask = vector.type.element == self.ir.IntType(1)
        return self.builder.zext(vector, self.vector(self.ir.IntType(8))) if is_mask else vector

    def loaded_form(self, vector: Any, of: Any) -> Any:
        return self.converted(vector, numba.uint8, of) if of == numba.boolean else vector


def lane_intrinsic(definition: Callable[..., Any]) -> Any:
    """`definition` gets Numba's typing context, the number of lanes and the types of the operands after the mask.

    It gives the result's type, and a function that writes the code, from a `LaneWriter`, the mask and those operands.
    """

    def typed(typing: Any, mask: Any, first: Any, *others: Any) -> Any:
        if not is_in_lanes(mask) or not (found := definition(typing, mask.width, first, *others)):
            return None

        def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            values = numba.core.cgutils.unpack_tuple(builder, given[2], len(others))
            result = found[1](LaneWriter(context, builder, mask.width), *given[:2], *values)
            return context.get_dummy_value() if result is None else result

        return found[0](mask, first, numba.types.StarArgTuple.from_types(others)), generate

    typed.__name__, typed.__module__ = definition.__name__, definition.__module__
    return intrinsic(typed)


@intrinsic
def unset_lanes(typing: Any) -> Any:
    """What a variable holds before its first value: zero, of whichever type it turns out to have."""
    return lane_types().unset(), lambda context, builder, signature, operands: context.get_dummy_value()


@intrinsic
def first_lanes(typing: Any, count: Any, width: Any) -> Any:
    """The mask of so many lanes, out of a constant number."""
    if not isinstance(width, numba.types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        strip = LaneWriter(context, builder, width.literal_value)
        return builder.icmp_signed("<", strip.counting(operands[0].type(0)), strip.spread(operands[0]))

    return lane_types().Lanes(numba.boolean, width.literal_value)(numba.int64, width), generate


@lane_intrinsic
def counting_lanes(typing: Any, width: int, first: Any) -> Any:
    return lane_types().Lanes(first, width), lambda strip, mask, value: strip.counting(value)


@intrinsic
def any_lane(typing: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        return LaneWriter(context, builder, mask.width).any(operands[0])

    return (numba.boolean(mask), generate) if is_in_lanes(mask) else None


@lane_intrinsic
def largest_in_lanes(typing: Any, width: int, of: Any) -> Any:
    """Of integers, and at least 0."""

    def write(strip: LaneWriter, mask: Any, value: Any) -> Any:
        [numbers] = strip.parts(value, of, numba.int64)
        taken = strip.builder.select(mask, numbers, numbers.type(None))
        return strip.call("llvm.vector.reduce.smax", taken.type.element, taken, named=(taken.type,))

    return numba.int64, write


@lane_intrinsic
def merged_lanes(typing: Any, width: int, *arms: Any) -> Any:
    """The first operand in the mask's lanes, and the second in the others."""
    of = typing.unify_pairs(*map(type_in_lane, arms))

    def write(strip: LaneWriter, mask: Any, *values: Any) -> Any:
        pairs = zip(*(strip.parts(value, arm, of) for value, arm in zip(values, arms, strict=True)), strict=True)
        return strip.packed([strip.builder.select(mask, *pair) for pair in pairs])

    return None if of == lane_types().unset else (lane_types().Lanes(of, width), write)


class LaneAccess:
    """The elements of an array that the lanes load or store. If no index is in lanes, they follow one in its row."""

    def __init__(self, strip: LaneWriter, mask: Any, types: Any, values: Any) -> None:
        context, builder, tools = strip.context, strip.builder, numba.core.cgutils
        self.strip, self.mask, array = strip, mask, types[0]
        self.element = context.get_data_type(real_type(array.dtype))
        self.alignment, size = strip.ir.IntType(32)(1), context.get_abi_sizeof(self.element)
        fields = context.make_array(array)(context, builder, values[0])
        count, steps = 1 + (number_kind(array.dtype) == "c"), tools.unpack_tuple(builder, fields.strides)
        if array.layout == "C":
            steps[-1] = tools.intp_t(size * count)
        offset, offsets = tools.intp_t(0), []
        for step, of, index in zip(steps, types[1:], values[1:], strict=True):
            if is_in_lanes(of):
                offsets.append(builder.mul(strip.parts(index, of, numba.intp)[0], strip.spread(step)))
            else:
                offset = builder.add(offset, builder.mul(context.cast(builder, index, of, numba.intp), step))
        start = builder.gep(builder.bitcast(fields.data, tools.voidptr_t), [offset])
        self.is_run = not offsets and array.layout == "C" and count == 1
        if self.is_run:
            self.places = [builder.bitcast(start, strip.vector(self.element).as_pointer())]
            return
        offsets = offsets or [builder.mul(strip.counting(tools.intp_t(0)), strip.spread(steps[-1]))]
        addresses = functools.reduce(builder.add, offsets, strip.spread(builder.ptrtoint(start, tools.intp_t)))
        # Idle lanes go to a spare place, which takes no branches.
        spare = builder.ptrtoint(tools.alloca_once(builder, self.element, count), tools.intp_t)
        addresses = builder.select(mask, addresses, strip.spread(spare))
        apart = (builder.add(addresses, strip.like(addresses, size * part)) for part in range(count))
        self.places = [builder.inttoptr(each, strip.vector(self.element.as_pointer())) for each in apart]
        self.mask = strip.like(mask, 1)

    def load(self, place: Any) -> Any:
        of, name = self.strip.vector(self.element), "llvm.masked.load" if self.is_run else "llvm.masked.gather"
        return self.strip.call(name, of, place, self.alignment, self.mask, of(None), named=(of, place.type))

    def store(self, place: Any, vector: Any) -> None:
        strip, operands = self.strip, (vector, place, self.alignment, self.mask)
        if not self.is_run:
            strip.call("llvm.masked.scatter", strip.ir.VoidType(), *operands, named=(vector.type, place.type))
            return
        # Some processors take many times longer over a store with a mask.
        with strip.builder.if_else(strip.any(strip.builder.not_(self.mask)), likely=False) as (partly, wholly):
            with partly:
                strip.call("llvm.masked.store", strip.ir.VoidType(), *operands, named=(vector.type, place.type))
            with wholly:
                strip.builder.store(vector, place, align=1)


@lane_intrinsic
def load_lanes(typing: Any, width: int, array: Any, *index: Any) -> Any:
    def write(strip: LaneWriter, mask: Any, *values: Any) -> Any:
        access = LaneAccess(strip, mask, (array, *index), values)
        return strip.packed([strip.loaded_form(access.load(place), array.dtype) for place in access.places])

    return lane_types().Lanes(array.dtype, width), write


@lane_intrinsic
def store_lanes(typing: Any, width: int, array: Any, *others: Any) -> Any:
    """The indices, and then the value."""

    def write(strip: LaneWriter, mask: Any, *values: Any) -> None:
        access = LaneAccess(strip, mask, (array, *others[:-1]), values[:-1])
        for place, part in zip(access.places, strip.parts(values[-1], others[-1], array.dtype), strict=True):
            access.store(place, strip.stored_form(part))

    return numba.void, write
