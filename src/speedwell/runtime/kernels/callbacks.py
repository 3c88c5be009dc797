"""Hands a compiled function, with the variables that it reads, to a library that takes a C function."""

from typing import Any

from .compiling import intrinsic
from .numba_on_demand import numba


def call_compiled(context: Any, builder: Any, function: Any, signature: Any, values: Any) -> Any:
    """Gives Numba's status of the call, which tells of an exception, and the result."""
    compiled = function.dispatcher.overloads[signature.args]
    context.add_linking_libs([compiled.library])
    return context.call_internal_no_propagate(builder, compiled.fndesc, signature, values)


def python_error_call(context: Any, builder: Any, status: Any, name: str, arguments: Any) -> None:
    """If Python raised the error, calls the function of its C API that sets that error aside, or back."""
    with builder.if_then(status.is_python_exc):
        api, ir = context.get_python_api(builder), numba.core.cgutils.ir
        shape = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        lock = api.gil_ensure()
        builder.call(numba.core.cgutils.get_or_insert_function(builder.module, shape, name), arguments)
        api.gil_release(lock)


def c_callback(context: Any, module: Any, function: Any, signature: Any, captured: Any) -> Any:
    """A `double (double, void *frame)` around `function`, the frame's type, and the class of a status.

    A frame holds whether a call has failed, the captured variables, the status of that call and Python's three words
    on its exception. No exception can pass through the library, so after one, each call gives 0, which soon ends it.
    """
    tools, ir = numba.core.cgutils, numba.core.cgutils.ir
    shape = ir.FunctionType(ir.DoubleType(), [ir.DoubleType(), tools.voidptr_t])
    callback = ir.Function(module, shape, module.get_unique_name("callback"))
    callback.linkage = "internal"
    builder = ir.IRBuilder(callback.append_basic_block())
    fields = [tools.bool_t, captured]
    frame = builder.bitcast(callback.args[1], ir.LiteralStructType(fields).as_pointer())
    with builder.if_then(builder.load(tools.gep(builder, frame, 0, 0)), likely=False):
        builder.ret(ir.DoubleType()(0.0))
    variables = tools.unpack_tuple(builder, builder.load(tools.gep(builder, frame, 0, 1)))
    status, value = call_compiled(context, builder, function, signature, [callback.args[0], *variables])
    with builder.if_then(builder.not_(status.is_error), likely=True):
        builder.ret(value)
    record = tools.make_anonymous_struct(builder, status)
    whole = ir.LiteralStructType([*fields, record.type, ir.ArrayType(tools.voidptr_t, 3)])
    frame = builder.bitcast(frame, whole.as_pointer())
    builder.store(tools.true_bit, tools.gep(builder, frame, 0, 0))
    builder.store(record, tools.gep(builder, frame, 0, 2))
    python_error_call(context, builder, status, "PyErr_Fetch", [tools.gep(builder, frame, 0, 3, at) for at in range(3)])
    builder.ret(ir.DoubleType()(0.0))
    return callback, whole, type(status)


@intrinsic
def with_callback(typing: Any, caller: Any, arguments: Any, function: Any, captured: Any) -> Any:
    """Runs `caller(callback, frame, *arguments)`, where the C call `callback(x, frame)` is `function(x, *captured)`.

    What `function` raised is raised once `caller` is done.
    """
    inner = function.get_call_type(typing, (numba.float64, *captured), {})
    outer = caller.get_call_type(typing, (numba.int64, numba.int64, *arguments), {})

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        tools = numba.core.cgutils
        callback, layout, status_of = c_callback(context, builder.module, function, inner, operands[3].type)
        frame = tools.alloca_once(builder, layout)
        builder.store(tools.false_bit, tools.gep(builder, frame, 0, 0))
        builder.store(operands[3], tools.gep(builder, frame, 0, 1))
        addresses = [builder.ptrtoint(pointer, tools.intp_t) for pointer in (callback, frame)]
        status, _ = call_compiled(context, builder, caller, outer, addresses + tools.unpack_tuple(builder, operands[1]))
        with builder.if_then(builder.load(tools.gep(builder, frame, 0, 0)), likely=False):
            first = status_of(*tools.unpack_tuple(builder, builder.load(tools.gep(builder, frame, 0, 2))))
            error = tools.unpack_tuple(builder, builder.load(tools.gep(builder, frame, 0, 3)))
            python_error_call(context, builder, first, "PyErr_Restore", error)
            # What Python raised in `caller` since, such as an interrupt, comes before a failure of our own.
            with builder.if_then(builder.or_(first.is_python_exc, builder.not_(status.is_python_exc))):
                context.call_conv.return_status_propagate(builder, first)
        with builder.if_then(status.is_error, likely=False):
            context.call_conv.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return numba.none(caller, arguments, function, captured), generate


@intrinsic
def python_call(typing: Any, address: Any, arguments: Any) -> Any:
    """Calls the Python function that has this `id` with some ints, and tells whether it gave None."""

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        tools, api = numba.core.cgutils, context.get_python_api(builder)
        lock = api.gil_ensure()
        numbers = [api.long_from_longlong(value) for value in tools.unpack_tuple(builder, operands[1])]
        result = api.call_function_objargs(builder.inttoptr(operands[0], api.pyobj), numbers)
        is_none = builder.icmp_unsigned("==", result, api.borrow_none())
        for held in (*numbers, result):
            api.decref(held)
        api.gil_release(lock)
        with builder.if_then(tools.is_null(builder, result), likely=False):
            context.call_conv.return_exc(builder)
        return is_none

    return numba.boolean(numba.int64, arguments), generate
