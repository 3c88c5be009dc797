"""Compiles an ONNX model with TVM: graph passes, schedule rules, the search, and its records.

Only the TVM entrant's own process imports this package.
"""

import sys
from types import ModuleType

# MetaSchedule imports these integer and tensor-core intrinsics, which takes half a minute. No rule here uses them.
sys.modules.setdefault("tvm.s_tir.tensor_intrin", ModuleType("tvm.s_tir.tensor_intrin"))
