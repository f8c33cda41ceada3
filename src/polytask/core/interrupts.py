"""Obeys a signal to stop: at once between stages, and during one at the next point that can be resumed from."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interrupted(BaseException):
    """Stops a run. It is not a KeyboardInterrupt, which Lightning would turn into an exit."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


def requeue_signal() -> signal.Signals | None:
    """Returns the signal on which submitit requeues this job, or None if submitit did not start it."""
    if "SUBMITIT_EXECUTOR" not in os.environ:
        return None
    return signal.Signals["SIG" + os.environ.get("SUBMITIT_PREEMPT_SIGNAL", "USR2")]


class Interrupts:
    """Handles signals. Under submitit, SIGTERM only asks for a checkpoint, as it precedes the signal that requeues."""

    def __init__(self) -> None:
        self.pending = 0  # a signal's number
        self.wants_checkpoint = False
        self.deferred = False
        self._listening = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Installs the handlers, if this is the main thread. A signal that the process ignores stays ignored."""
        in_main = threading.current_thread() is threading.main_thread()
        wanted = filter(None, (signal.SIGINT, signal.SIGTERM, requeue_signal()))
        before = {number: signal.getsignal(number) for number in wanted if in_main}
        self._signals = [number for number, handler in before.items() if handler != signal.SIG_IGN]
        self._listening = True
        try:
            self.claim()
            yield
        finally:
            self._listening = False
            for number in self._signals:
                signal.signal(number, before[number] or signal.SIG_DFL)

    def claim(self) -> None:
        """Takes the signals back from a library that has put its own handlers on them."""
        for number in self._signals if self._listening else ():
            signal.signal(number, self._handle)

    def _handle(self, number: int, _: Any) -> None:
        if number == signal.SIGTERM and requeue_signal() not in (None, number):
            self.wants_checkpoint = True
            return
        impatient = number == self.pending == signal.SIGINT
        self.pending = number
        if impatient or not self.deferred:
            raise Interrupted(number)
