"""What every patch carries: the choice between a fast path and the original, and the checks behind it."""
