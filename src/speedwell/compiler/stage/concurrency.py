"""Guards a region against what other threads and signal handlers could do, or see, while its kernels run.

A kernel that only computes, or only fills arrays, is as if they had been scheduled a little later. That is not so for
one that waits on something which they set, or that works on a copy of something which they update. And a
handler that ends a long loop, as a time limit does, expects to find what the loop has done so far.
"""

from speedwell.candidate import Region
from speedwell.compiler.analysis.effects import influenced, written_inputs
from speedwell.compiler.ir.nodes import Block, Const
from speedwell.compiler.ir.types import Scalar
from speedwell.compiler.ir.walk import variables
from speedwell.compiler.stage.builder import Builder
from speedwell.compiler.stage.results import Results


def guard_concurrency(s: Builder, region: Region, block: Block, results: Results) -> bool:
    """Tells whether the region may start beside a handler, though it holds back results."""
    prologue = s.prologue
    if _waits_on_others(s, region, block):
        conflict = "could change what the loop decides on"
    elif results.updates_a_copy or set(results.commits) - results.blind:
        conflict = "could change what the loop updates"
    else:
        conflict = ""
    written = [var for var in written_inputs(block, prologue.inputs) if var.name not in prologue.private]
    if conflict:
        prologue.expect("expect_alone", (repr(conflict),))
    elif written and (results.commits or region.outputs):
        conflict = "would find the arrays written and the rest not yet"
        prologue.require("not has_signal_handlers()", f"a signal handler {conflict}")
    return not conflict and bool(results.commits or region.outputs)


def _waits_on_others(s: Builder, region: Region, block: Block) -> bool:
    """Whether a condition inside a loop may depend on something that others can reach. A folded one may have."""
    own = {parameter for name, parameter in s.prologue.parameters.items() if name not in region.shared_names}
    shared = [var for var in s.prologue.inputs if var.name not in own or not isinstance(var.type, Scalar)]
    reached = influenced(shared, block) if s.decisions else set()
    return any(isinstance(test, Const) or variables(test) & reached for test in s.decisions)
