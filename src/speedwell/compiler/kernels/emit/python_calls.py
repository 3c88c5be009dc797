"""Makes each `library` call a Python function of its own, which the kernel gets by its `id` and calls."""

from dataclasses import replace

from speedwell.compiler.ir.formulas import Builtin, Support, X, callees, operands
from speedwell.compiler.ir.nodes import Assign, Block, Call, Program, Stmt, Var
from speedwell.compiler.ir.printer import call_source
from speedwell.compiler.ir.types import BOOL, INT, Array, Opaque, Scalar, Type
from speedwell.compiler.ir.walk import map_blocks
from speedwell.compiler.stage.prologue import unused_name

_FUNCTION = """\
@for_kernels
def {name}({parameters}):
    return {call}"""


def with_python_calls(program: Program, prefix: str) -> tuple[Program, list[list[str]]]:
    """The program with those ids among its inputs, and the lines of each function."""
    functions: dict[tuple[str, str], str] = {}
    taken = {f"{prefix}_{kind}" for kind in ("kernel", "part", "callback")}

    def lowered(stmt: Stmt) -> Stmt:
        match stmt:
            case Assign(target, Call(formula, args, "library") as call):
                parameters = [f"x{at}" for at in range(len(args))]
                key = ", ".join(parameters), call_source(formula, *parameters)
                if key not in functions:
                    names = (each.name for each in callees(formula) if not isinstance(each, Support | Builtin))
                    functions[key] = unused_name(f"{prefix}_calls_{next(names, '')}", taken)
                crossing = Support("cross_to_python")(X, _numba_type(call.type), operands(len(args), first=1))
                return Assign(target, replace(call, formula=crossing, args=(_id_of(functions[key]), *args)))
        return map_blocks(stmt, block)

    def block(statements: Block) -> Block:
        return tuple(map(lowered, statements))

    body = block(program.body)
    prologue = (*program.prologue, *(f"{_id_of(name).name} = id({name})" for name in functions.values()))
    program = replace(program, prologue=prologue, inputs=(*program.inputs, *map(_id_of, functions.values())), body=body)
    texts = (_FUNCTION.format(name=name, parameters=key[0], call=key[1]) for key, name in functions.items())
    return program, [text.split("\n") for text in texts]


def _id_of(function: str) -> Var:
    return Var(f"{function}_id", of=INT)


def _numba_type(of: Type) -> str:
    match of:
        case Array(element, rank):
            return f"{_numba_type(element)}[{':, ' * (rank - 1)}::1]"
        case Opaque(parts=()):
            return "Array(uint8, 0, 'C')"
        case Opaque(parts=parts):
            return f"Tuple([{', '.join(map(_numba_type, parts))}])"
    assert isinstance(of, Scalar)
    return "boolean" if of == BOOL else of.name
