"""What PyTorch does, as rules for the stager. They apply only inside `values.staging_tensors`.

They come after those of `compiler.ops`, and as there, the order of the modules settles which rule wins.
"""

import speedwell.compiler.ops  # noqa: F401
from speedwell.compiler.stage.rules import load_rules

ORDER = "values helpers indexing datasets spelling creation joining calls conversions losses layers tensor_lists python"

load_rules(__name__, ORDER.split())
