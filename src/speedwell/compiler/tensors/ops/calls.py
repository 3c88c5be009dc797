"""PyTorch's functions and methods, in families. One that is in none is still staged, provided that it is pure."""

import inspect
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from speedwell.compiler.ir import make
from speedwell.compiler.ir.formulas import Library, Method, Operator, Support, X, Y, Z, operands
from speedwell.compiler.ops.core.sequences import contents
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.rules import OTHER_FUNCTION, apply
from speedwell.compiler.stage.values import NONE, Static, Tuple, Value, as_number
from speedwell.compiler.tensors.nodes import TRUE_PLACES, Family
from speedwell.compiler.tensors.ops.creation import created
from speedwell.compiler.tensors.ops.indexing import item_of, plain, subscript, write
from speedwell.compiler.tensors.ops.joining import joined
from speedwell.compiler.tensors.ops.spelling import Spelling, axes_of, mapped, spelled
from speedwell.compiler.tensors.ops.values import (
    Handle,
    Tensor,
    as_leaf,
    converted,
    operand,
    operate,
    sample,
    surely,
    tensor_from,
    tensor_rule,
)

_Callee = Library | Method
_HOMES = {
    "torch.fft": torch.fft, "torch.special": torch.special, "torch.linalg": torch.linalg,
    "torch.nn.functional": functional, "torch": torch,
}  # fmt: skip
_CREATORS = "zeros ones full empty eye arange linspace logspace zeros_like ones_like full_like empty_like".split()  # noqa: SIM905
_PURE = {function for group in torch.overrides.get_overridable_functions().values() for function in group}
_PURE |= {getattr(torch, name) for name in _CREATORS} | {functional.one_hot}
_SPELLINGS = {
    id(function): Library(home, name)
    for home, module in _HOMES.items()
    for name, function in vars(module).items()
    if inspect.isroutine(function) and function in _PURE and not name.startswith("_")
}
_IMPURE = frozenset(
    "backward register_hook retain_grad numpy data_ptr storage untyped_storage stride is_contiguous "  # noqa: SIM905
    "as_strided new batch_norm instance_norm embedding_bag rrelu split chunk tensor_split".split()
)
ELEMENTWISE = frozenset(
    "abs absolute neg negative sign sgn exp exp2 expm1 log log2 log10 log1p sqrt rsqrt square reciprocal sin cos tan "  # noqa: SIM905
    "asin acos atan arcsin arccos arctan atan2 sinh cosh tanh asinh acosh atanh erf erfc erfinv lgamma digamma floor "
    "ceil round trunc frac sigmoid expit logit relu relu6 leaky_relu elu selu celu gelu silu mish softplus softsign "
    "logsigmoid log_sigmoid hardtanh hardsigmoid hardswish tanhshrink softshrink add sub subtract mul multiply div "
    "divide true_divide floor_divide remainder fmod pow maximum minimum fmax fmin hypot logaddexp xlogy lerp clamp "
    "clip clamp_min clamp_max where masked_fill nan_to_num isnan isinf isfinite isclose eq ne lt le gt ge logical_and "
    "logical_or logical_not logical_xor clone contiguous zeros_like ones_like full_like empty_like".split()
)
_REDUCING = dict.fromkeys(
    "sum mean prod amax amin any all logsumexp nansum nanmean count_nonzero".split(),  # noqa: SIM905
    ("dim", "keepdim"),
) | {"var": ("dim", "unbiased", "keepdim"), "std": ("dim", "unbiased", "keepdim")}
_ALONG_ONE: dict[str, tuple[tuple[str, ...], int | None]] = {
    **dict.fromkeys(("softmax", "log_softmax", "cumsum", "cumprod", "logcumsumexp"), (("dim",), None)),
    **dict.fromkeys(("max", "min", "argmax", "argmin", "median"), (("dim", "keepdim"), None)),
    **dict.fromkeys(("sort", "argsort"), (("dim", "descending"), -1)),
    "topk": (("k", "dim", "largest", "sorted"), -1),
    "normalize": (("p", "dim", "eps"), 1),
}
"""The parameters after the tensor, and the axis when none is given."""
_SAME_SHAPE = ("softmax", "log_softmax", "cumsum", "cumprod", "logcumsumexp", "normalize", "argsort")
_CASTS = {
    "float": torch.float32, "double": torch.float64, "half": torch.float16, "long": torch.int64, "int": torch.int32,
    "bool": torch.bool, "byte": torch.uint8, "short": torch.int16, "bfloat16": torch.bfloat16,
}  # fmt: skip
_VECTOR_NORM = Library("torch.linalg", "vector_norm")
_PRODUCTS = {(1, 1): "i,i->", (2, 1): "ij,j->i", (1, 2): "i,ij->j", (2, 2): "ij,jk->ik"}


def _named(parameters: tuple[str, ...], args: tuple[Value, ...], keywords: dict[str, Value]) -> dict[str, Value] | None:
    renamed = {{"axis": "dim", "keepdims": "keepdim", "ord": "p"}.get(name, name): v for name, v in keywords.items()}
    return dict(zip(parameters, args, strict=False)) | renamed if len(args) <= len(parameters) else None


def _along(s: Builder, callee: _Callee, name: str, x: Tensor, named: dict[str, Value], axes: tuple[int, ...]) -> Value:
    dim = Static(axes[0]) if len(axes) == 1 else Tuple(tuple(map(Static, axes)))
    options = {key: value.value for key, value in named.items() if isinstance(value, Static) and key != "dim"}
    detail = tuple(options.items())
    result = spelled(s, callee, (x,), named | {"dim": dim}, Family.ALONG, name=name, axes=axes, detail=detail)
    if not isinstance(result, Tensor):
        return result
    if name in _SAME_SHAPE:
        return replace(result, extents=x.shape)
    left = tuple(extent for axis, extent in enumerate(x.shape, -x.rank) if axis not in axes)
    return replace(result, extents=left) if len(left) == result.rank else result


def _reduction(s: Builder, callee: _Callee, name: str, x: Tensor, named: dict[str, Value]) -> Value | None:
    dim = named.pop("dim", NONE)
    if isinstance(dim, Static) and type(dim.value) is bool:
        dim, named = NONE, named | {"unbiased": dim}
    if not x.rank:
        return None if dim != NONE or named else _reduction(s, callee, name, flattened(s, x), named)
    axes = tuple(range(-x.rank, 0)) if dim == NONE else axes_of(s, dim, x.rank)
    if name == "prod" and len(axes) > 1:
        return None
    return _along(s, callee, name, x, named, axes)


def _norm(s: Builder, callee: _Callee, x: Tensor, named: dict[str, Value]) -> Value | None:
    order, dim = named.pop("p", NONE), named.get("dim", NONE)
    axes = x.rank if dim == NONE else len(axes_of(s, dim, x.rank))
    if order in (NONE, Static("fro")):
        order = Static(2)
    elif not as_number(order) or (callee == Library("torch.linalg", "norm") and axes != 1):
        return None
    power = Static(s.static(order, "the order of a norm"))
    return _reduction(s, _VECTOR_NORM, "norm", x, named | {"ord": power})


def _along_one(s: Builder, callee: _Callee, name: str, x: Tensor, named: dict[str, Value]) -> Value | None:
    dim = named.pop("dim", NONE)
    if isinstance(dim, Tensor) and name in ("max", "min"):
        return library_call(s, Library("torch", f"{name}imum"), x, dim)
    if dim == NONE and name in ("max", "min"):
        return _reduction(s, Method(f"a{name}"), f"a{name}", x, named)
    if dim == NONE and name.startswith("arg") and name != "argsort" and not named:
        x, dim = flattened(s, x), Static(0)
    dim = Static(_ALONG_ONE[name][1]) if dim == NONE else dim
    if "k" in named:
        named["k"] = plain(s, named["k"])
    return _along(s, callee, name, x, named, axes_of(s, dim, x.rank)) if dim != NONE and x.rank else None


def flattened(s: Builder, x: Tensor, first: int = 0, last: int = -1) -> Tensor:
    if not x.rank:
        return tensor_from(s, Method("unsqueeze")(X, -1), [x], Family.ALONG, name="unsqueeze", axes=(-1,))
    first, last = first % x.rank - x.rank, last % x.rank - x.rank
    axes = tuple(range(first, last + 1))
    flat = Method("flatten")(X, first, last)
    return x if first == last else tensor_from(s, flat, [x], Family.ALONG, name="flatten", axes=axes, aliases=True)


def _squeezed(s: Builder, x: Tensor, dim: Value | None = None) -> Value:
    """Which axes go depends on their extents, so those that went here must always go, and no others."""
    axes = axes_of(s, dim, x.rank) if dim and x.rank else range(-x.rank, 0)
    key: list[Value] = []
    for axis in range(-x.rank, 0):
        goes = axis in axes and sample(s, x.shape[axis]) == 1
        if axis in axes:
            is_one = make.equal(x.shape[axis], 1)
            s.require(is_one if goes else make.negate(is_one), "`squeeze` drops other axes")
        key.append(Static(0) if goes else apply(s, slice, NONE))
    return subscript(s, x, Tuple(tuple(key)))


def _unsqueezed(s: Builder, x: Tensor, dim: Value) -> Value:
    axes = axes_of(s, dim, x.rank + 1)
    return tensor_from(s, Method("unsqueeze")(X, axes[0]), [x], Family.ALONG, name="unsqueeze", axes=axes)


def _transposed(s: Builder, x: Tensor, dim0: Value, dim1: Value) -> Value:
    axes = axes_of(s, Tuple((dim0, dim1)), x.rank)
    return tensor_from(s, Method("transpose")(X, *axes), [x], Family.ALONG, name="transpose", axes=axes)


def _reshaped(s: Builder, x: Tensor, *shape: Value) -> Value | None:
    found = contents(s, shape[0]) if len(shape) == 1 else None
    extents = [plain(s, extent) for extent in (found.items if found else shape)]
    if extents == [Static(-1)]:
        return flattened(s, x)
    if not all(map(as_number, extents)):
        return None
    formula = Method("reshape")(X, operands(len(extents), 1))
    return tensor_from(s, formula, [x, *extents], Family.RESHAPE, aliases=True)


def product(s: Builder, left: Tensor, right: Value) -> Value | None:
    if not isinstance(right, Tensor):
        return None
    equation = _PRODUCTS.get((left.rank, right.rank))
    if equation:
        s.require(make.equal(left.shape[-1], right.shape[0]), "the operands of a product do not fit")
    family = Family.CONTRACT if equation else Family.OTHER
    return operate(s, Operator("matmul")(X, Y), [left, right], family, detail=equation)


def _cosine(s: Builder, x1: Tensor, x2: Value, dim: Value | None = None, eps: Value | None = None) -> Value | None:
    if not isinstance(x2, Tensor) or x1.rank != x2.rank:
        return None
    [axis] = axes_of(s, dim or Static(1), x1.rank)
    if not s.assume(make.equal(x1.shape[axis], x2.shape[axis])):
        s.check(make.equal(x1.shape[axis], x2.shape[axis]), "vectors of different lengths are compared")
    unit = (
        operate(s, Support("unit_length")(X, axis, Y), [x, eps or Static(1e-8)], Family.ALONG, axes=(axis,))
        for x in (x1, x2)
    )
    return apply(s, ".sum()", apply(s, operator.mul, *unit), Static(axis))


def _moved(s: Builder, x: Tensor, *args: Value, **keywords: Value) -> Value | None:
    """`to`, `type` and the like."""
    for value in (*args, *(value for name, value in keywords.items() if name != "non_blocking")):
        known = value.dtype if isinstance(value, Tensor) else getattr(value, "value", None)
        known = getattr(known, "dtype", known) if isinstance(known, type) else known
        if isinstance(known, torch.dtype):
            x = converted(s, x, known)
        elif isinstance(value, Handle) or isinstance(known, str | torch.device):
            spelling = Spelling(s)
            formula = spelling.call(Method("to"), (x, value), {})
            x = tensor_from(s, formula, spelling.values, Family.ALONG, name="to", aliases=True)
        else:
            return None
    return x if args or keywords else None


def _dropout(s: Builder, x: Tensor, p: Value = NONE, training: Value | None = None, inplace: Value = NONE) -> Value:
    if s.static(training or Static(True), "whether it is training"):
        s.refuse("dropout draws random numbers, which come in another order when drawn at once")
    return x


def _linear(s: Builder, x: Tensor, *args: Value, **keywords: Value) -> Value:
    callee = Library("torch.nn.functional", "linear")
    return spelled(s, callee, (x, *args), keywords, Family.ALONG, name="linear", axes=(-1,))


def _new(maker: Callable[..., Any], s: Builder, x: Tensor, *args: Value, **keywords: Value) -> Value:
    return apply(s, maker, *args, **({"dtype": Static(x.dtype), "device": apply(s, ".device", x)} | keywords))


def _filled(s: Builder, x: Tensor, mask: Value, value: Value) -> Value | None:
    if not isinstance(mask, Tensor) or mask.dtype != torch.bool or getattr(value, "rank", 0):
        return None
    fill = value if isinstance(value, Tensor) else apply(s, torch.tensor, value, Static(x.dtype))
    assert isinstance(fill, Tensor)
    return mapped(s, Library("torch", "where")(X, Y, Z), [mask, converted(s, fill, x.dtype), x], "where")


def _equal(s: Builder, x: Tensor, other: Value) -> Value | None:
    if not isinstance(other, Tensor) or other.rank != x.rank:
        return None
    for mine, theirs in zip(x.shape, other.shape, strict=True):
        s.require(make.equal(mine, theirs), "tensors of different shapes are compared")
    return apply(s, bool, apply(s, ".all()", apply(s, operator.eq, x, other)))


_SPECIAL: dict[str, Callable[..., Value | None]] = {
    "squeeze": _squeezed,
    "unsqueeze": _unsqueezed,
    "transpose": _transposed,
    "t": lambda s, x: _transposed(s, x, Static(0), Static(1)) if x.rank == 2 else x if x.rank < 2 else None,
    "flatten": lambda s, x, start_dim=None, end_dim=None: flattened(
        s, x, s.static(start_dim or Static(0), "an axis"), s.static(end_dim or Static(-1), "an axis")
    ),
    "ravel": flattened,
    "view": _reshaped,
    "reshape": _reshaped,
    **dict.fromkeys(("view_as", "reshape_as"), lambda s, x, other: _reshaped(s, x, apply(s, ".shape", other))),
    **dict.fromkeys(("matmul", "dot", "vdot", "mm", "mv"), product),
    **dict.fromkeys(("to", "type", "type_as"), _moved),
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d", "dropout3d"), _dropout),
    **{name: lambda s, x, dtype=dtype: converted(s, x, dtype) for name, dtype in _CASTS.items()},
    **{f"new_{name}": partial(_new, getattr(torch, name)) for name in ("zeros", "ones", "full", "empty", "tensor")},
    "cpu": lambda s, x: _moved(s, x, Static("cpu")),
    "cuda": lambda s, x: _moved(s, x, Static("cuda")),
    "cosine_similarity": _cosine,
    "linear": _linear,
    "equal": _equal,
    "dist": lambda s, x, other, p=NONE: _norm(s, _VECTOR_NORM, apply(s, operator.sub, x, other), {"p": p}),  # type: ignore[arg-type]
    "item": item_of,
    "masked_fill": _filled,
}


def _by_family(
    s: Builder, callee: _Callee, x: Tensor, args: tuple[Value, ...], keywords: dict[str, Value]
) -> Value | None:
    name = callee.name
    if name in _SPECIAL:
        try:
            inspect.signature(_SPECIAL[name]).bind(s, x, *args, **keywords)
        except TypeError:
            return None
        return _SPECIAL[name](s, x, *args, **keywords)
    if name in ("norm", "vector_norm"):
        named = _named(("p", "dim", "keepdim"), args, keywords)
        return None if named is None else _norm(s, callee, x, named)
    if name in _REDUCING and (named := _named(_REDUCING[name], args, keywords)) is not None:
        return _reduction(s, callee, name, x, named)
    if name in _ALONG_ONE and (named := _named(_ALONG_ONE[name][0], args, keywords)) is not None:
        return _along_one(s, callee, name, x, named)
    if name in ("nonzero", "where") and x.rank == 1 and not args and set(keywords) <= {"as_tuple"}:
        mask = operand(s, converted(s, x, torch.bool))
        places = tensor_from(s, TRUE_PLACES, [mask], Family.PLACES, samples=[sample(s, mask) | True])
        apart = name == "where" or s.static(keywords.get("as_tuple", Static(False)), "a flag")
        return Tuple((places,)) if apart else _unsqueezed(s, places, Static(1))
    return None


def library_call(s: Builder, callee: _Callee, /, *args: Value, **keywords: Value) -> Value | None:
    name = callee.name
    if "input" in keywords and not args:
        args = (keywords.pop("input"),)
    if keywords.get("inplace") == Static(False):
        del keywords["inplace"]
    if name in _IMPURE or {"out", "inplace", "max_norm", "generator"} & set(keywords):
        return None
    if s.static(keywords.pop("requires_grad", Static(False)), "a flag"):
        made = library_call(s, callee, *args, **keywords)
        return as_leaf(s, made) if isinstance(made, Tensor) else None
    if name in ("stack", "cat", "concat", "concatenate"):
        return joined(s, "stack" if name == "stack" else "cat", *args, **keywords)
    first = args[0] if args else None
    if name.endswith("_") and isinstance(first, Tensor):
        return _in_place(s, name[:-1], surely(s, first), args[1:], keywords)
    if isinstance(first, Tensor) and (found := _by_family(s, callee, surely(s, first), args[1:], dict(keywords))):
        return found
    zeroing = replace(callee, name=name.replace("empty", "zeros"))
    if name in _CREATORS and not name.endswith("_like"):
        return created(s, zeroing, args, keywords)
    if name in ELEMENTWISE and (name != "where" or len(args) == 3):
        return spelled(s, zeroing, args, keywords, Family.MAP, name=name)
    return spelled(s, callee, args, keywords, Family.OTHER, name=name)


def _in_place(s: Builder, name: str, x: Tensor, args: tuple[Value, ...], keywords: dict[str, Value]) -> Value | None:
    if name in ("add", "sub") and len(args) == 1 and not keywords:
        write(s, x, args[0] if name == "add" else apply(s, operator.neg, args[0]), "add")
    elif name in ("fill", "copy", "zero") and not keywords:
        write(s, x, args[0] if args else Static(0))
    elif name in ELEMENTWISE or name in ("scatter", "scatter_add", "index_add", "index_fill"):
        write(s, x, apply(s, f".{name}()", x, *args, **keywords))
    else:
        return None
    return x


@tensor_rule(OTHER_FUNCTION, on=Static)
def _any_call(s: Builder, callee: Static, /, *args: Value, **keywords: Value) -> Value | None:
    key = callee.value
    return library_call(s, _SPELLINGS[id(key)], *args, **keywords) if id(key) in _SPELLINGS else None
