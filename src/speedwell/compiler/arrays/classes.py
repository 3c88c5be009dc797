"""Results in the classes that the original gives them. Unlike a kernel, Python can keep those as it goes."""

import re
from dataclasses import replace

from speedwell.compiler.ir.nodes import Assign, Block, Const, Expr, Map, Program, Return, Var, placeholder
from speedwell.compiler.ir.types import INT, List, Scalar
from speedwell.compiler.ir.walk import assigned, map_blocks, rename, statements, variables
from speedwell.runtime.kernels.results import retyped


def with_classes(program: Program) -> Program:
    """`total = 0`, to which floats may be added, is staged with a number for its class. This keeps the class itself,
    and ends with `total_type(total)`, unless the code looks at that number.
    """
    *body, last = program.body
    assert isinstance(last, Return)
    pattern = re.compile(r"retyped\((\0\d+\0), \0(\d+)\0\)")
    returned = {int(found[2]) for line in program.epilogue for found in pattern.finditer(line)}
    tags = {last.values[position] for position in returned}
    assignments = [stmt for stmt in statements(body) if isinstance(stmt, Assign)]

    def options(value: Expr) -> list[Expr]:
        if isinstance(value, Map) and value.op == "select":
            return [each for arm in value.args[1:] for each in options(arm)]
        return [value]

    while more := {each for s in assignments if s.target in tags for each in options(s.value)} - tags:
        tags |= more
    codes = {tag for tag in tags if isinstance(tag, Const)}
    names = {tag: Var(f"{tag.stem}_type.{tag.number}", of=INT) for tag in tags if isinstance(tag, Var)}

    def as_class(value: Expr) -> Expr:
        if isinstance(value, Const):
            cls = type(retyped(0, value.value))
            return Map("class", (Const("np." * (cls.__module__ == "numpy") + cls.__name__, of=INT),), of=INT)
        if isinstance(value, Map):
            return replace(value, args=(value.args[0], *map(as_class, value.args[1:])))
        return value

    def converted(block: Block) -> Block:
        return tuple(
            Assign(s.target, as_class(s.value))
            if isinstance(s, Assign) and s.target in names
            else map_blocks(s, converted)
            for s in block
        )

    others = [stmt for stmt in statements(body) if not (isinstance(stmt, Assign) and stmt.target in names)]
    is_closed = tags == {*codes, *names} and set(names) <= set(assigned(body))
    if not is_closed or any(variables(stmt) & tags for stmt in others) or any(code.value % 4 > 1 for code in codes):
        return program
    values = tuple(as_class(value) if at in returned else value for at, value in enumerate(last.values))
    epilogue = tuple(
        pattern.sub(lambda found: f"{placeholder(int(found[2]))}({found[1]})", line) for line in program.epilogue
    )
    return replace(program, body=rename((*converted(tuple(body)), Return(values)), names), epilogue=epilogue)


def without_list_conversions(program: Program, indexed: set[Var]) -> tuple[str, set[Expr]]:
    """The epilogue, and the lists that it no longer converts, to which NumPy's numbers have to be appended."""
    epilogue, last, lists = "\n".join(program.epilogue), program.body[-1], set()
    assert isinstance(last, Return)
    for position, value in enumerate(last.values):
        if isinstance(value.type, List) and isinstance(item := value.type.element, Scalar) and value not in indexed:
            converted = f"list(np.array({placeholder(position)}, np.{item.name}))"
            if epilogue.count(converted) == epilogue.count(placeholder(position)):
                epilogue = epilogue.replace(converted, placeholder(position))
                lists.add(value)
    return epilogue, lists
