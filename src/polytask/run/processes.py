"""Processes that last for many runs. Each imports this file before it ignores Ctrl-C, so the file imports little."""

import os
import signal
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import LifoQueue
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.backend.context import LokyContext
from joblib.externals.loky.backend.process import LokyProcess

from polytask.core.errors import PolytaskError

IDLE_SECONDS = 60  # after which a worker ends, also one whose parent was killed
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class KillableProcess(LokyProcess):
    """Loky falls back on `kill` where there is neither psutil nor `pgrep`, but its own processes lack that method."""

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, getattr(signal, "SIGKILL", signal.SIGTERM))


class InOtherProcesses(Executor):
    """Each process has a pool of its own, so that one that dies takes no other run with it."""

    def __init__(self, workers: int) -> None:
        self._waiters = ThreadPoolExecutor(workers)
        self._pools: list[Any] = []
        self._idle: LifoQueue[Any] = LifoQueue()
        for _ in range(workers):
            self._idle.put(self._new_pool())

    def _new_pool(self) -> Any:
        context = LokyContext()
        context.Process = KillableProcess
        ignoring_ctrl_c = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
        pool = ProcessPoolExecutor(1, timeout=IDLE_SECONDS, context=context, env=ONE_THREAD, **ignoring_ctrl_c)
        self._pools.append(pool)
        return pool

    def submit(self, function: Any, /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return self._waiters.submit(self._call, partial(function, *arguments, **keywords))

    def _call(self, function: Callable[[], Any]) -> Any:
        pool = self._idle.get()
        try:
            return pool.submit(function).result()
        except BrokenExecutor:
            pool = self._new_pool()
            raise PolytaskError(
                "Its process crashed, or was killed for lack of memory. "
                "Resume the run with fewer at a time, as in OMP_NUM_THREADS=1."
            ) from None
        finally:
            self._idle.put(pool)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        for pool in self._pools:
            pool.shutdown(kill_workers=True)
        self._waiters.shutdown(wait, cancel_futures=cancel_futures)
