"""Compiles a loop that was split off a kernel into the kernel's own LLVM module.

As a Numba function of its own, it would be optimised and turned into machine code once more in each caller.
"""

from typing import Any

from .numba_on_demand import numba


def part_in_this_module(context: Any, part: Any, types: Any) -> Any:
    """Compiles `part(first, end, *shared)` for these types of the shared arguments, and gives Numba's result."""
    flags = numba.core.compiler.Flags()
    flags.nrt = flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model = part.targetoptions["error_model"]
    given = numba.int64, numba.int64, *map(numba.types.unliteral, types)
    return numba.core.compiler.compile_extra(
        context.typing_context, context, part.py_func, given, numba.none, flags, {}, context.active_code_library
    )


def unpacked_as(context: Any, builder: Any, packed: Any, types: Any, wanted: Any) -> list[Any]:
    values = numba.core.cgutils.unpack_tuple(builder, packed)
    return [context.cast(builder, *each) for each in zip(values, types, wanted, strict=True)]


def compiled_apart(part: Any) -> Any:
    """What a kernel calls in place of `part`."""

    def typed(typing: Any, *types: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
            compiled = part_in_this_module(context, part, types[2:])
            values = unpacked_as(context, builder, operands[0], types, compiled.signature.args)
            return context.call_internal(builder, compiled.fndesc, compiled.signature, values)

        return numba.none(numba.types.StarArgTuple.from_types(types)), generate

    return numba.extending.intrinsic(typed)
