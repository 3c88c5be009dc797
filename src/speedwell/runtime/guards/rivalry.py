"""Notices when a loop would be quicker without its batches.

Each hand-over means entering the fast path again, which may copy a list. If that list is far longer than when `fix`
raced it, the copies cost more than the trips between two hand-overs.
"""

import time

LEAST_RIVALLED_SECONDS = 0.001
REST_PER_ROUND = 16


class Rivalry:
    """A round is the batches between two hand-overs. Python is given half of its time to do as many trips."""

    def __init__(self) -> None:
        self.trips, self.seconds = 0, 0.0
        """Of this round."""
        self.earlier_cost = self.unbeaten_cost = 0.0
        """The seconds for a trip in the round before, and in the last one that Python lost to."""
        self.since = 0.0
        self.to_run, self.have_run, self.to_beat = 0, 0, 0.0

    def handed_over(self) -> None:
        if not self.trips:
            return
        # The lesser of two rounds, since one may have compiled a kernel.
        cost, self.earlier_cost = min(self.seconds / self.trips, self.earlier_cost), self.seconds / self.trips
        if cost * self.trips > LEAST_RIVALLED_SECONDS and cost > 2 * self.unbeaten_cost:
            self.to_run, self.have_run, self.to_beat = self.trips, 0, cost * self.trips
            self.since = time.perf_counter()
        self.trips, self.seconds = 0, 0.0

    def trips_for_python(self) -> int:
        """How many it is to run from here on. To be asked after those, while there are some `to_run`."""
        now = time.perf_counter()
        elapsed, to_run, have_run = now - self.since, self.to_run, self.have_run
        if not have_run and elapsed < self.to_beat:  # that was the hand-over, which both ways pay for
            self.since, self.have_run = now, 1
            return 1
        if elapsed > self.to_beat / 2:
            self.to_run, self.unbeaten_cost = 0, self.to_beat / max(to_run, 1)
            return 0
        if have_run < to_run:  # in growing steps, since asking takes longer than a light trip
            self.have_run = min(2 * have_run, to_run)
            return self.have_run - have_run
        self.to_run, self.unbeaten_cost = 0, 0.0
        return int(REST_PER_ROUND * to_run * self.to_beat / max(elapsed, 1e-7))
