"""Every rank but 0 runs this: it prepares the data and trains, for each job that rank 0 sends."""

import sys
import warnings
from contextlib import ExitStack, suppress
from functools import partial

from polytask.core.interrupts import Interrupted, Interrupts
from polytask.core.ranks import RankInfo
from polytask.core.registry import import_plugins
from polytask.learners.job import Job
from polytask.learners.source import with_source
from polytask.lightning_api.module import MultiTaskModule
from polytask.predictor import Predictor
from polytask.run.adjusting import adjusted
from polytask.run.data import RunData
from polytask.run.job import Order
from polytask.run.runner import on_all_ranks
from polytask.run.world import World, join_local_world


class NoMoreJobsError(Exception):
    """Rank 0 has closed the world."""


def run_next_job(world: World, for_caller: bool = False) -> Predictor:
    """Trains what rank 0 sends, and leaves a failure for it to report. A model `for_caller` is adjusted as rank 0's."""
    world.next_job()
    interrupts = Interrupts()
    try:
        with warnings.catch_warnings(action="ignore"), interrupts.listening(), ExitStack() as cleanup:
            sent = world.get("job")
            if sent is None:
                world.leave()
                raise NoMoreJobsError
            import_plugins(sent["settings"]["plugins"])
            order = Order.model_validate(sent)
            settings, source = with_source(order.settings.model_copy(update={"importance": False}))
            settings.learner.device(settings, world.rank_info)  # a rank that lacks it says so before the others wait
            rows = RunData(order, settings, source, {}, world, cleanup)
            job = Job(
                settings,
                rows.prepare(),
                source,
                folder=order.path,
                resume=order.resume,
                prepare=rows.prepare,
                on_all_ranks=partial(on_all_ranks, world, settings, cleanup),
                interrupts=interrupts,
                module_class=MultiTaskModule,
            )
            trained = settings.learner.learn(job)
            return adjusted(settings, trained, source)[0] if for_caller else trained.model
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
