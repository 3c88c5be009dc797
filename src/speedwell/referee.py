"""The names that speedwell 0.1.0 offered here."""

from speedwell.commands.api import compare
from speedwell.comparison.result import Contestant
from speedwell.report.comparison import Comparison

__all__ = ["Comparison", "Contestant", "compare"]
