"""The function that checks the guards of a solver's callback, and connects its kernel to the built-in function."""

from speedwell.compiler.ir.nodes import Program, Return, Var, placeholder
from speedwell.compiler.ir.types import INT, Array
from speedwell.compiler.ir.walk import statements, variables
from speedwell.compiler.kernels.emit.assumptions import guard_lines
from speedwell.compiler.kernels.emit.entry import joined
from speedwell.compiler.kernels.emit.expressions import source
from speedwell.compiler.kernels.emit.kernels import CannotEmit, Writer, in_shorthand
from speedwell.compiler.kernels.emit.undo import with_undo
from speedwell.compiler.stage.forms import display
from speedwell.compiler.stage.prologue import unused_name
from speedwell.compiler.stage.region import Staged
from speedwell.compiler.variants import indented


def emit_connector(program: Program, name: str, staged: Staged, points: int) -> str:
    """The program's parameters are the function, so many `points`, and the program's `args`."""
    if with_undo(program)[1]:
        raise CannotEmit("the function that the solver calls changes its argument, and may fail after that")
    program, python_calls = in_shorthand(program, name)
    writer = Writer(program, name, staged.taken)
    program, taken = writer.program, set(staged.taken)
    *body, last = program.body
    assert isinstance(last, Return)
    switch, given, record, marks, finish = (
        unused_name(n, taken) for n in ["switch", "given", "record", "marks", "finish"]
    )
    function, *arguments = staged.parameters
    inputs = {var.name: var for var in program.inputs}
    used = {var for stmt in statements(program.body) for var in variables(stmt)}
    own = [inputs[each] for each in arguments[:points]]
    held = [var for var in program.inputs if var in used and var not in own]
    own_text, held_text = (display([var.name for var in each]) for each in (own, held))

    values = [
        f"np.ascontiguousarray({source(value)})" if isinstance(value.type, Array) else source(value)
        for value in last.values
    ]
    lines = [*writer.block(tuple(body)), f"return {display(values or ['0'])}"]
    writer.define(f"{name}_kernel", [*own, *held], lines)
    making = f"return native_function({name}_kernel, {record}, {marks}, {own_text}, {held_text})"
    writer.define(f"{name}_native", [Var(record, of=INT), Var(marks, of=INT), *own, *held], [making])

    finishing = _finishing(program, finish, [unused_name("value", taken) for _ in values])
    connecting = own_text, display(arguments[points:]), held_text, finish if finishing else "None"
    lines = [
        f"require(len({given}) == {len(arguments)}, 'the solver gives other arguments')",
        f"{display(arguments)} = {given}",
        *program.prologue,
        *guard_lines(program),
        *finishing,
        f"{switch}.connect({name}_native, {', '.join(connecting)})",
    ]
    connector = [f"def {name}(module, {switch}, {function}, {given}):", *indented(lines)]
    return joined([*python_calls, *writer.definitions, connector])


def _finishing(program: Program, name: str, values: list[str]) -> list[str]:
    """The epilogue as a function of the kernel's results, unless it only passes one on."""
    *lines, last = program.epilogue
    answer = last.removeprefix("return (").removesuffix(",)")
    if not lines and len(values) == 1 and answer in (placeholder(0), f"float({placeholder(0)})"):
        if answer == placeholder(0) or program.body[-1].values[0].scalar.name == "float64":  # type: ignore[attr-defined]
            return []
    text = "\n".join([*lines, f"return {answer}"])
    for position, value in enumerate(values):
        text = text.replace(placeholder(position), value)
    return [f"def {name}({', '.join(values or ['_'])}):", *indented(text.split("\n"))]
