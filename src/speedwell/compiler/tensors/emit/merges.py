"""The two ways in which lanes that took different paths get their values into one tensor."""

from speedwell.compiler.ir.types import Scalar, Type
from speedwell.compiler.tensors.emit.lanes import NOTHING, Batch, Lanes, Scope
from speedwell.compiler.tensors.emit.plain import no_plain_form
from speedwell.compiler.tensors.nodes import dtype_of, has_grad, rank_of

_EXACT = frozenset({"0", "1", "(-1)", "2", "0.0", "1.0", "(-1.0)", "2.0", "0.5"})
"""No dtype rounds them."""


def _is_number(value: Lanes, of: Type) -> bool:
    return value.is_literal or (isinstance(of, Scalar) and not value.varies and not value.optional)


def _stretch(first: Lanes, second: Lanes, of: Type) -> str:
    """How to make their shapes agree, as the last argument of a support function."""
    return ", 'pad'" if first.lengths else ", 'broadcast'" * ((first.loose or second.loose) and rank_of(of) > 0)


def _require_one_shape(b: Batch, first: Lanes, second: Lanes, of: Type) -> None:
    if first.lengths:
        raise no_plain_form("its branches leave tensors or lists of different lengths")
    if rank_of(of) and not first.loose and not second.loose:
        condition = (
            f"{first} is None or " * first.optional
            + f"{first}.shape[-{rank_of(of)}:] == {second}.shape[-{rank_of(of)}:]"
        )
        b.code.require(condition, "trips leave tensors of different shapes in one variable")


def _compares(b: Batch, condition: Lanes, left: Lanes, sign: str, right: Lanes) -> bool:
    """Written either way round."""
    mirrored = sign.translate(str.maketrans("<>", "><"))
    return condition.source in map(b.code.known, (f"{left} {sign} {right}", f"{right} {mirrored} {left}"))


def _hinge(b: Batch, condition: Lanes, then: Lanes, otherwise: Lanes, of: Type) -> Lanes | None:
    """If the choice is of the larger of a value with gradients and one number."""
    if not has_grad(of) or then.varies == otherwise.varies:
        return None
    value, bound = (then, otherwise) if then.varies else (otherwise, then)
    tests = {"gt": ">", "ge": ">="} if then.varies else {"lt": "<", "le": "<="}
    for test, sign in tests.items():
        if _compares(b, condition, value, sign, bound):
            return Lanes(f"at_least({value}, {bound}, {test!r})", b.scope)
    return None


def _extreme(b: Batch, condition: Lanes, then: Lanes, otherwise: Lanes, of: Type) -> Lanes | None:
    """If the choice is of the larger or the smaller of two values without gradients."""
    if has_grad(of) or not (then.varies and otherwise.varies):
        return None
    for name, sign in {"first_if_larger": ">", "first_if_smaller": "<"}.items():
        if _compares(b, condition, then, sign, otherwise):
            return Lanes(f"{name}({then}, {otherwise})", b.scope, full=then.full | otherwise.full)
    return None


def choice(b: Batch, condition: Lanes, then: Lanes, otherwise: Lanes, of: Type) -> Lanes:
    """All lanes have computed both."""
    if NOTHING.source in (then.source, otherwise.source):
        return b.laned(otherwise if then.source == NOTHING.source else then, of)
    rank, optional = rank_of(of), then.optional or otherwise.optional
    may_be_untaken = has_grad(of) and not b.every_source_is_used
    if not rank and (then.source, otherwise.source) in (("1", "0"), ("1.0", "0.0")):
        return Lanes(f"{condition}.to({dtype_of(of)})", b.scope, full=condition.full)
    if not rank and {then.source, otherwise.source} <= _EXACT:
        is_integer = "." not in f"{then}{otherwise}" and str(dtype_of(of)) == "torch.int64"
        source = f"torch.where({condition}, {then}, {otherwise})" + f".to({dtype_of(of)})" * (not is_integer)
        return Lanes(source, b.scope, full=condition.full)
    keeps_number = not optional and not (b.plain and may_be_untaken)
    first = then if keeps_number and _is_number(then, of) else b.laned(then, of)
    second = otherwise if keeps_number and first.varies and _is_number(otherwise, of) else b.laned(otherwise, of)
    for special in () if b.plain or rank or optional else (_hinge, _extreme):
        if chosen := special(b, condition, first, second, of):
            return chosen
    if not b.plain and (has_grad(of) or rank or optional):
        source = f"choose({condition}, {first}, {second}{_stretch(first, second, of)})"
        return Lanes(source, b.scope, full=first.full & second.full, optional=then.optional and otherwise.optional)
    b.require_present(then, otherwise)
    _require_one_shape(b, first, second, of)
    source = f"torch.where({b.aligned(condition, 0, rank)}, {first}, {second})"
    if may_be_untaken:  # the gradient of what no lane takes is None
        return Lanes(f"({first} if {condition}.all() else {source} if {condition}.any() else {second})", b.scope)
    return Lanes(source, b.scope, full=condition.full | first.full | second.full)


def overlay(b: Batch, subset: Scope, old: Lanes, new: Lanes, of: Type) -> Lanes:
    """Only the lanes of the subset have computed `new`."""
    if new.source == NOTHING.source:
        return b.laned(old, of)
    old = old if old.is_literal and not new.optional else b.laned(old, of)
    if not b.plain:
        source = f"{subset.subset}.put({old}, {new}{_stretch(old, new, of) * old.varies})"
        return Lanes(source, b.scope, full=frozenset() if new.optional else b.scope.axes, optional=new.optional)
    b.require_present(new)
    shape = ", ".join([*b.scope.extents, *[f"*{new}.shape[1:]"] * bool(rank_of(of))])
    blank = f"{new}.new_zeros(({shape},))"
    if old.source in ("None", "0", "0.0"):
        base = blank
    elif not old.varies:
        base = f"{new}.new_full(({shape},), {old})"
    else:
        _require_one_shape(b, old, new, of)
        if new.loose and rank_of(of):
            shape = ", ".join([*b.scope.extents, f"*map(max, {old}.shape[{b.scope.depth}:], {new}.shape[1:])"])
        base = f"({blank} if {old} is None else {old}.expand({shape}))" if old.optional else f"{old}.expand({shape})"
    source = f"{base}.index_put(({subset.subset},), {new})"
    if old.varies and has_grad(of) and not b.every_source_is_used:
        outer = b.scope
        with b.entered(subset):
            whole = f"{b.everywhere(new, rank_of(of))}.unflatten(0, {outer.shape})"
        source = f"({source} if {subset.extents[0]} < {' * '.join(b.scope.extents)} else {whole})"
    return Lanes(source, b.scope, full=b.scope.axes)
