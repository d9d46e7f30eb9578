"""Finding out, while a program runs, whether threads help with its middle-sized kernels.

That depends on how far apart the cores are and on what else they do, and both change from moment
to moment. The results are the same either way.
"""

WINDOW = 0.002  # seconds over which one way is timed
_PATIENCE = 60  # a trial of the slower way may cost one part in so many of the time


class Sharing:
    def __init__(self) -> None:
        self.on = True
        self._paces = {True: 0.0, False: 0.0}  # seconds a step
        self._seconds, self._steps = 0.0, 0
        self._until_trial = 4 * WINDOW
        self._warm = False

    def report(self, seconds: float, steps: int = 1) -> None:
        """Take note of some steps that ran as `on` says, and choose for the next ones."""
        if not self._warm:  # after a switch, the data is still in the wrong caches
            self._warm = True
            return
        self._seconds += seconds
        self._steps += steps
        if self._seconds < WINDOW:
            return
        ran, pace, other = self.on, self._seconds / self._steps, self._paces[not self.on]
        was_trial = self._until_trial <= 0
        self._paces[ran] = pace if was_trial else (3 * (self._paces[ran] or pace) + pace) / 4
        if was_trial:
            loss = self._seconds * abs(1 - other / pace)
            self._until_trial = _PATIENCE * min(loss, self._seconds) + 8 * WINDOW
            self.on = ran if pace < other else not ran
        else:
            self._until_trial -= self._seconds
            if self._paces[ran] > 1.2 * other > 0:
                self._until_trial = 0
            self.on = ran if self._until_trial > 0 else not ran
        self._seconds, self._steps, self._warm = 0.0, 0, self.on == ran
