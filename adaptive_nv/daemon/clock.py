"""Turning a rig's clock, which may be simulated, absent or restarted, into time that has passed."""

import time

from adaptive_nv.records import Counts

MAX_STEP_S = 3e7  # a leap of a year is a clock that was set, not time that passed
MAX_LAG_S = 0.1


class Clock:
    """Follows the rig's clock while batches flow, and the wall's across every gap."""

    def __init__(self, utc: float | None) -> None:
        self.utc = utc
        """The wall time up to which the posterior has aged. A run's time starts with its first batch."""
        self._rig_time_s: float | None = None
        self._lag_s = 0.0
        self._lead_s = 0.0  # counted while a coarse rig clock stood still, and owed to its next tick

    def step_s(self, counts: Counts, duration_s: float, utc: float) -> float:
        """The time from the last batch's end, or from the end of a gap, to this one's."""
        if counts.time_s is not None and self._rig_time_s is not None:
            step_s = counts.time_s - self._rig_time_s - self._lead_s
            if duration_s / 2 <= step_s < MAX_STEP_S:
                return step_s
        # Replies jitter, so the durations are summed until they fall clearly behind the wall.
        wall_s = self._lag_s + self._since_s(utc)
        return wall_s if wall_s > duration_s + MAX_LAG_S else duration_s

    def has_restarted(self, counts: Counts) -> bool:
        return counts.time_s is not None and self._rig_time_s is not None and counts.time_s < self._rig_time_s

    def accept(self, counts: Counts, step_s: float, utc: float) -> None:
        self._lag_s = max(self._lag_s + self._since_s(utc) - step_s, 0.0) if counts.time_s is None else 0.0
        if counts.time_s is None or self._rig_time_s is None or self.has_restarted(counts):
            self._lead_s = 0.0
        else:
            self._lead_s = max(self._lead_s + step_s - (counts.time_s - self._rig_time_s), 0.0)
        self._rig_time_s, self.utc = counts.time_s, utc

    def gap_s(self) -> float:
        """The wall time that has passed with no batch. The rig's clock may restart meanwhile."""
        if self.utc is None:
            return 0.0
        before, self.utc, self._rig_time_s = self.utc, time.time(), None
        return abs(self.utc - before)  # a wall clock that was set back must not pass for a short gap

    def _since_s(self, utc: float) -> float:
        return 0.0 if self.utc is None else utc - self.utc
