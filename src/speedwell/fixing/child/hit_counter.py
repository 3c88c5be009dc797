"""Counts what became of each fast path's calls in a run of the patched program."""

import sys

from speedwell.fixing.events import Usage
from speedwell.observe.child import Tool
from speedwell.observe.journal import Journal


class HitCounter(Tool):
    def finish(self, journal: Journal) -> None:
        modules = [module for name, module in list(sys.modules.items()) if name.rstrip("_").endswith("_fast")]
        records = [record for module in modules for record in vars(module).get("FAST_PATHS", {}).values()]
        for record in records:
            reason = next(iter(record.reasons), "")
            journal.write(Usage(record.name, record.hits, sum(record.reasons.values()), reason))
