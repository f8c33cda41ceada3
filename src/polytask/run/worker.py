"""Every rank but 0 runs this: it prepares the data and trains, for each job that rank 0 sends."""

import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from polytask.core.interrupts import Interrupted, Interrupts
from polytask.core.ranks import RankInfo
from polytask.core.registry import import_plugins
from polytask.run import on_loaders, on_table
from polytask.run.job import Order
from polytask.run.world import World, join_local_world


class NoMoreJobsError(Exception):
    """Rank 0 has closed the world."""


def run_next_job(world: World, frames: Mapping[str, Any] | None = None) -> Any:
    """Trains what rank 0 sends, and leaves a failure for it to report. A caller of `fit` has `frames`."""
    world.next_job()
    interrupts = Interrupts()
    try:
        with warnings.catch_warnings(action="ignore"), interrupts.listening():
            sent = world.get("job")
            if sent is None:
                world.leave()
                raise NoMoreJobsError
            import_plugins(sent["settings"]["plugins"])
            order = Order.model_validate(sent)
            on_data = on_loaders if order.settings.on_loaders else on_table
            return on_data.train_as_worker(order, world, interrupts, frames)
    except BaseException as error:
        world.fail(error)
        raise


def run_worker(world: World) -> None:
    """Works until rank 0 has no more jobs or is gone, or a signal ends the run."""
    while True:
        try:
            run_next_job(world)
        except (NoMoreJobsError, Interrupted):
            return
        except Exception:
            try:
                world.failure()
            except RuntimeError:  # the store went down with rank 0
                return


if __name__ == "__main__":
    port, rank, ranks = map(int, sys.argv[1:])
    with suppress(Exception, Interrupted):
        run_next_job(join_local_world(port, RankInfo(rank, ranks, ranks)))
