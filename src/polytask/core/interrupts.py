"""Signals to stop: obeyed at once between stages, and during one at the next point that can be resumed from."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Interrupted(BaseException):
    """Not KeyboardInterrupt, which Lightning turns into an exit."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


def requeue_signal() -> signal.Signals | None:
    """In a job that submitit started, the signal on which it requeues the job."""
    if "SUBMITIT_EXECUTOR" not in os.environ:
        return None
    return signal.Signals["SIG" + os.environ.get("SUBMITIT_PREEMPT_SIGNAL", "USR2")]


class Interrupts:
    """Under submitit, SIGTERM only asks for a checkpoint: SLURM sends it ahead of the signal that requeues."""

    def __init__(self) -> None:
        self.pending = 0  # a signal's number
        self.wants_checkpoint = False
        self.deferred = False
        self._listening = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Only the main thread can. A signal that the process was told to ignore stays ignored."""
        in_main = threading.current_thread() is threading.main_thread()
        wanted = filter(None, (signal.SIGINT, signal.SIGTERM, requeue_signal()))
        before = {each: signal.getsignal(each) for each in wanted if in_main}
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
        if number == signal.SIGTERM and requeue_signal() not in (None, number):
            self.wants_checkpoint = True
            return
        impatient = number == self.pending == signal.SIGINT
        self.pending = number
        if impatient or not self.deferred:
            raise Interrupted(number)
