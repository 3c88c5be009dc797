"""Referees the user's own rewrites, with the verifier and the race of `fix`."""

from speedwell.referee.comparison import Comparison, Contestant
from speedwell.referee.functions import compare

__all__ = ["Comparison", "Contestant", "compare"]
