"""`speedwell tune` races the ways to run an ONNX model, and `load` opens the winner.

model -> autotune (TVM's search) -> race (parity, then timing) -> folder -> session
"""

from speedwell.tune.session import FallbackWarning, Session, load

__all__ = ["FallbackWarning", "Session", "load"]
