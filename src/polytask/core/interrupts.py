"""Ctrl-C and SIGTERM: at once between stages, and during one at the next point that can be resumed from."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Interrupted(BaseException):
    """Not KeyboardInterrupt, which Lightning turns into an exit."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


class Interrupts:
    def __init__(self) -> None:
        self.pending = 0  # a signal's number
        self.deferred = False
        self._listening = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Only the main thread can. A signal that the process was told to ignore stays ignored."""
        in_main = threading.current_thread() is threading.main_thread()
        before = {each: signal.getsignal(each) for each in SIGNALS if in_main}
        self._signals = [each for each, handler in before.items() if handler != signal.SIG_IGN]
        self._listening = True
        try:
            self.claim()
            yield
        finally:
            self._listening = False
            for each in self._signals:
                signal.signal(each, before[each] or signal.SIG_DFL)

    def claim(self) -> None:
        """Take the signals back from a library that has put its own handlers on them."""
        for each in self._signals if self._listening else ():
            signal.signal(each, self._handle)

    def _handle(self, number: int, _: Any) -> None:
        impatient = number == self.pending == signal.SIGINT
        self.pending = number
        if impatient or not self.deferred:
            raise Interrupted(number)
