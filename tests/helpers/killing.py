"""Runs a command in a child process that signals itself at a chosen moment."""

import contextlib
import multiprocessing
import os
import signal
import sys
from pathlib import Path

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["polytask.cli.train", "torch._dynamo"])


def signalled(words, number, step=None, write=None, command="train"):
    """Signal in the run's nth training step, or halfway through writing its nth file. Gives (status, output)."""
    child = CONTEXT.Process(target=_child, args=(Path.cwd(), [command, *map(str, words)], number, step, write))
    child.start()
    child.join(240)
    return child.exitcode, Path("child.log").read_text()


def _child(folder, words, number, step, write):
    import torch

    from polytask import MultiTaskModule
    from polytask.cli import main

    os.chdir(folder)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    torch.set_num_threads(1)
    steps, writes = iter(range(10**9)), iter(range(10**9))
    training_step, replace = MultiTaskModule.training_step, Path.replace

    def counted_step(*arguments):
        if next(steps) == step:
            os.kill(os.getpid(), number)
        return training_step(*arguments)

    def counted_replace(scratch, target):
        if next(writes) == write:
            os.truncate(scratch, scratch.stat().st_size // 2)
            os.kill(os.getpid(), number)
        return replace(scratch, target)

    MultiTaskModule.training_step, Path.replace = counted_step, counted_replace
    with Path("child.log").open("w", buffering=1) as log, contextlib.redirect_stdout(log):
        sys.stderr = log
        main(words)
