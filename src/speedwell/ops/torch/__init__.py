"""What PyTorch does, as rules for the stager. They apply only inside `values.staging_tensors`."""

from speedwell.ops.torch import calls, conversions, datasets, helpers, indexing, layers, losses, pieces, python

__all__ = ["calls", "conversions", "datasets", "helpers", "indexing", "layers", "losses", "pieces", "python"]
