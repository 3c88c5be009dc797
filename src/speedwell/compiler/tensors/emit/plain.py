"""The support functions, spelled in plain PyTorch for code that has no original to fall back on.

A spelling gets the arguments as source, may write checks and name values first, and gives an expression. A support
function that has none here keeps its loop from being batched.
"""

import ast
import re
from collections.abc import Callable

from speedwell.compiler.stage.prologue import runtime_namespace
from speedwell.compiler.tensors.emit.code import Code, is_provisional
from speedwell.compiler.tensors.passes.dependence import CannotBatch
from speedwell.runtime.kernels.results import retyped

_ALLOWED = frozenset({"torch", "np", "math", "require"})
_OBSTACLES = {
    **dict.fromkeys(("log_words", "float_bits", "printed_lines"), "it prints"),
    **dict.fromkeys(("last_lanes", "best_lanes"), "it keeps the value of the last or the best trip"),
    **dict.fromkeys(("keep_extreme", "store_at", "require_unclaimed"), "different trips may store to one place"),
    **dict.fromkeys(("chained", "lanes_joined", "for_each_row"), "its trips append different numbers of items"),
    **dict.fromkeys(("each_length", "ragged_topk"), "it works on tensors whose lengths differ from trip to trip"),
    "padded_stack": "it reads a list of tensors of different lengths",
    "store_items": "it assigns items of a list",
    **dict.fromkeys(("UNBOUND", "module"), "it may leave a variable unassigned"),
}


def no_plain_form(obstacle: str) -> CannotBatch:
    return CannotBatch(f"{obstacle}, which takes more than a few lines of plain PyTorch")


def _items(source: str) -> list[str]:
    found = ast.parse(source, mode="eval").body
    assert isinstance(found, ast.Tuple)
    return list(map(ast.unparse, found.elts))


def _checked(condition: str, reason: str, result: str = "{0}") -> Callable[..., str]:
    def spelling(code: Code, value: str, *rest: str) -> str:
        value = code.let(value)
        code.require(condition.format(value, *rest), reason)
        return result.format(value)

    return spelling


def _every_lane(code: Code, value: str, shape: str) -> str:
    value, extents = code.let(value), _items(shape)
    return f"{value}.expand({', '.join(extents)}, *{value}.shape[{len(extents)}:])"


def _spread(code: Code, value: str, depth: str, dtype: str, device: str, rank: str = "0") -> str:
    value, ones = code.let(value), (1,) * (int(depth) + int(rank))
    tensor = f"{value}[{', '.join(['None'] * int(depth)) or '...'}]"
    return f"{tensor} if torch.is_tensor({value}) else torch.full({ones}, {value}, dtype={dtype}, device={device})"


def _in_use(code: Code, lengths: str, rank: str) -> str:
    masks = []
    for axis, length in re.findall(r"(-\d+): (\w+)", lengths):
        places = f"torch.arange(int({length}.max()), device={length}.device)"
        places += f"[:{', None' * (-1 - int(axis))}]" * (axis != "-1")
        masks.append(f"({places} < {length}[...{', None' * int(rank)}])")
    return " & ".join(masks)


def _true_places(code: Code, mask: str, counts: str) -> str:
    return f"{mask}.argsort(dim=-1, descending=True, stable=True)[..., :int({counts}.max())]"


def _each_lane(code: Code, function: str, depth: str, *operands: str) -> str:
    return f"{'torch.vmap(' * int(depth)}{function}{')' * int(depth)}({', '.join(operands)})"


def _may_overwrite(code: Code, written: str, *others: str) -> str:
    mine = code.let(f"{written}.untyped_storage()", hint=f"{written}_memory") if others else ""
    theirs = code.parameter(0)
    ends_first = "{0}.data_ptr() + {0}.nbytes() <= {1}.data_ptr()"
    apart = f"{ends_first.format(theirs, mine)} or {ends_first.format(mine, theirs)}"
    storages = "".join(f"{other}.untyped_storage(), " for other in others)
    return f"all({apart} for {theirs} in ({storages}))" if others else "True"


def _unit_length(code: Code, vectors: str, axis: str, least: str) -> str:
    vectors = code.let(vectors)
    length = code.let(f"torch.linalg.vector_norm({vectors}, dim={axis}, keepdim=True)", hint="length")
    return f"{vectors} / ({length} + ({length}.clamp(min={least}) - {length}).detach().nan_to_num(0.0))"


def _surely_tensor(code: Code, value: str, is_one: str) -> str:
    code.require(is_one, "the result would be a Python number")
    return value


def _class_of(kind: str) -> str:
    """The class of number that a code for `retyped` stands for."""
    cls = type(retyped(0, int(kind))).__name__ if kind.isdigit() else kind
    if cls not in ("bool", "int", "float"):
        raise no_plain_form("the class of a number depends on the data")
    return cls


def _retyped(code: Code, value: str, kind: str) -> str:
    """Variables that do nothing but pass such a code along are made to hold the class itself."""
    lines = [(line, *line.text.partition(" = ")[::2]) for line in code.suites[0].all_lines()]
    holders, size = set(filter(is_provisional, [kind])), 0
    while size != len(holders):
        size = len(holders)
        holders |= {source for _, target, source in lines if target in holders and is_provisional(source)}
    for line, target, source in lines:
        if target in holders:
            line.text = f"{target} = {source if source in holders else _class_of(source)}"
        elif holders.intersection(re.findall(r"\w+", line.text)):
            raise no_plain_form("the class of a number depends on the data")
    return f"{kind if holders else _class_of(kind)}({value})"


_SPELLINGS: dict[str, Callable[..., str]] = {
    "every_lane": _every_lane,
    "spread": _spread,
    "in_use": _in_use,
    "true_places": _true_places,
    "each_lane": _each_lane,
    "may_overwrite": _may_overwrite,
    "surely_tensor": _surely_tensor,
    "retyped": _retyped,
    "within_memory": lambda code, first, *others: first,
    "rows_at": lambda code, source, *indices: f"{source}[{', '.join(indices)}]",
    "lane_dot": lambda code, first, second: f"({first} * {second}).sum(-1)",
    "lane_numbers": lambda code, shape, device: f"torch.arange(math.prod({shape}), device={device}).view({shape})",
    "all_pairs": lambda code, count, device: f"torch.triu_indices({count}, {count}, 1, device={device})",
    "all_pair_distances": lambda code, matrix, i, j: f"torch.pdist({matrix})",
    "padded": lambda code, data, used, fill: f"{data}.masked_fill(~{used}, {fill})",
    "trimmed": lambda code, data, axis, length: f"{data}.narrow({axis}, 0, int({length}.max()))",
    "array_as_tensor": lambda code, array: f"torch.as_tensor({array})",
    "unit_length": _unit_length,
    "without_grad": lambda code, layer, *arguments: f"{layer}({', '.join(arguments)}).detach()",
    "without_graph": lambda code, x: "{0}.detach() if torch.is_tensor({0}) else {0}".format(code.let(x)),
    "plain_number": lambda code, x: "{0}.item() if torch.is_tensor({0}) else {0}".format(code.let(x)),
    "small_integers": _checked("({0}.abs() < 2**31).all()", "an integer may need more than 64 bits"),
    "whole_numbers": _checked("({0}.abs() < {1}).all()", "a number does not fit an integer"),
    "expect_tensor": _checked("{0}.dtype == {1} and {0}.ndim == {2}", "a layer gave another kind of tensor"),
    "first_max": _checked("not {0}.isnan().any()", "`max` gets a NaN", "{0}.argmax(-1)"),
    "first_min": _checked("not {0}.isnan().any()", "`min` gets a NaN", "{0}.argmin(-1)"),
}


class _Speller(ast.NodeTransformer):
    def __init__(self, code: Code) -> None:
        self.code, self.changed = code, False

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not isinstance(node.func, ast.Name) or node.func.id not in _SPELLINGS:
            return self.generic_visit(node)
        arguments = [_tight(self.visit(argument)) for argument in node.args]
        arguments += [ast.unparse(self.visit(keyword)) for keyword in node.keywords]
        self.changed = True
        return ast.parse(_SPELLINGS[node.func.id](self.code, *arguments), mode="eval").body

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id == "module" or (node.id in runtime_namespace() and node.id not in _ALLOWED):
            raise no_plain_form(_OBSTACLES.get(node.id, f"it needs the support function `{node.id}`"))
        return node

    def visit_Lambda(self, node: ast.AST) -> ast.AST:
        """What may never run cannot have lines in front of it."""
        count = len(self.code.suites[-1].lines)
        self.generic_visit(node)
        if len(self.code.suites[-1].lines) > count:
            raise no_plain_form("it needs a check inside an expression")
        return node

    visit_IfExp = visit_If = visit_Lambda


def _tight(node: ast.expr) -> str:
    is_loose = isinstance(node, ast.BinOp | ast.BoolOp | ast.Compare | ast.IfExp | ast.UnaryOp | ast.Lambda)
    return f"({ast.unparse(node)})" if is_loose and not re.fullmatch(r"-\d+", ast.unparse(node)) else ast.unparse(node)


def spelled(code: Code, text: str) -> str:
    """Statements or an expression, without support functions."""
    speller = _Speller(code)
    tree = speller.visit(ast.parse(text))
    return ast.unparse(tree) if speller.changed else text
