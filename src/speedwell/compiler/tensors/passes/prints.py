"""What a loop logs for `print` goes into a list instead, which lanes fill in the order of their trips.

Example: `with_printed_words`, given x=torch.rand(5)

    for v in x:
        print(v.item())

Result:

    + printed_words = alloc()
      t1 = alloc()
      v = False
      ...
          t2 = pure read(x, t3)
          t4 = pure plain_number(t2)
    -     t5 = effect log_integer(print_log, 0)
    -     t6 = effect log_float(print_log, t4)
    +     printed_words.append(0)
    +     t7 = pure float_bits(t4)
    +     printed_words.append(t7)
          t8 = pure read(x, t3)
          v = True
          v2 = t8
    + t9 = pure log_words(print_log, printed_words.tolist())
    + check t9
      return
"""

from dataclasses import replace

from speedwell.compiler.ir.formulas import Method, Support, X, Y
from speedwell.compiler.ir.nodes import Append, Assign, Block, Call, Check, Expr, Program, Stmt
from speedwell.compiler.ir.types import BOOL, INT
from speedwell.compiler.ir.walk import Names
from speedwell.compiler.tensors.nodes import Family, Op
from speedwell.compiler.tensors.passes.dependence import CannotBatch
from speedwell.compiler.tensors.passes.prepare import rewritten
from speedwell.compiler.tensors.passes.writing import Writer

_LOGGERS = frozenset(map(Support, ("log_integer", "log_float", "log_complex", "log_array")))


def is_logging(expr: Expr) -> bool:
    return type(expr) is Call and expr.callee in _LOGGERS


def with_printed_words(program: Program) -> Program:
    w, logs = Writer(Names(program)), set[Expr]()
    words = w.new_list(INT, "printed_words")

    def changed(stmt: Stmt) -> Block:
        if not isinstance(stmt, Assign) or not isinstance(call := stmt.value, Call) or not is_logging(call):
            return (stmt,)
        log, value = call.args
        logs.add(log)
        with w.nested() as result:
            if call.callee == Support("log_float"):
                value = w.bind(Op(Support("float_bits")(X), (value,), family=Family.MAP, of=INT))
            elif value.type != INT:
                raise CannotBatch("it prints an array or a complex number")
            result.append(Append(words, value))
        return tuple(result)

    *body, last = rewritten(program.body, changed)
    if not logs:
        return program
    w.block += body
    fits = w.bind(Op(Support("log_words")(X, Method("tolist")(Y)), (logs.pop(), words), of=BOOL))
    return replace(program, body=(*w.block, Check(fits, "the loop prints too much"), last))
