"""Whether to use a second core. Two threads that wait on each other are slow on a busy machine."""

_ALLOWANCE = 0.05
_MOST_CREDIT_S, _MOST_DEBT_S = 0.1, 0.5


class SecondCore:
    """It is used while it is in credit.

    An epoch on two threads earns the time that it saved, or pays what it lost. One on a single
    thread earns a small share of its own time, which is all that fruitless tries can then cost.
    """

    def __init__(self) -> None:
        self._credit_s, self._alone_s_per_row = 0.0, 0.0

    @property
    def is_worth_trying(self) -> bool:
        return self._credit_s > 0

    def note(self, seconds: float, rows: float) -> None:
        if self.is_worth_trying:
            credit = self._credit_s + self._alone_s_per_row * rows - seconds
            self._credit_s = min(max(credit, -_MOST_DEBT_S), _MOST_CREDIT_S)
        else:
            self._alone_s_per_row = seconds / rows
            self._credit_s += _ALLOWANCE * seconds
