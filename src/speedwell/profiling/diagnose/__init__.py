"""Says why a program is slow: measured causes, in words."""

from speedwell.profiling.diagnose import arrays, libraries, loops
from speedwell.profiling.diagnose.finding import Finding
from speedwell.profiling.measurement import Measurement

_LEAST_SHARE, _LEAST_SECONDS = 0.1, 0.05
_RULES = (
    loops.interpreted_loops,
    arrays.growth,
    arrays.temporaries,
    arrays.kernel_temporaries,
    arrays.tuned,
    libraries.loaders,
    libraries.repeated_set_up,
    libraries.autograd_in_evaluation,
    libraries.untuned_tvm,
)


def diagnose(measured: Measurement, least_share: float = _LEAST_SHARE) -> tuple[Finding, ...]:
    """The most time at stake first."""
    least = max(least_share * measured.seconds, _LEAST_SECONDS)
    found = [finding for rule in _RULES for finding in rule(measured) if finding.seconds >= least]
    return (*sorted(found, key=lambda finding: -finding.seconds), *libraries.unguarded_workers(measured))
