"""What PyTorch does, as rules for the stager. They apply only inside `values.staging_tensors`."""

from speedwell.ops.torch import calls, indexing, layers, losses, pieces, python

__all__ = ["calls", "indexing", "layers", "losses", "pieces", "python"]
