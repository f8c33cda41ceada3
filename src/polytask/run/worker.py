"""What every rank but 0 does: prepare the data and train, for each job that rank 0 sends."""

import sys
import warnings
from contextlib import ExitStack, suppress
from functools import partial

from rich.console import Console

from polytask.core.interrupts import Interrupted, Interrupts
from polytask.core.ranks import RankInfo
from polytask.core.registry import import_plugins
from polytask.predictor import Predictor
from polytask.run.adjusting import adjusted
from polytask.run.data import prepare_data
from polytask.run.job import Job
from polytask.run.training import train, training_device, with_source_architecture
from polytask.run.world import World, join_local_world
from polytask.training.loggers import Tracker


class NoMoreJobsError(Exception):
    """Rank 0 has closed the world."""


def run_next_job(world: World, for_caller: bool = False) -> Predictor:
    """A failure is left in the store, for rank 0 to report. A model `for_caller` is adjusted as rank 0's is."""
    world.next_job()
    interrupts = Interrupts()
    try:
        with warnings.catch_warnings(action="ignore"), interrupts.listening(), ExitStack() as cleanup:
            sent = world.get("job")
            if sent is None:
                world.leave()
                raise NoMoreJobsError
            import_plugins(sent["settings"]["plugins"])
            job = with_source_architecture(Job.model_validate(sent))
            training_device(job.settings, world)  # a rank that lacks its device says so before the others wait for it
            prepare = partial(prepare_data, job, {}, world, cleanup)
            data = prepare()
            trained = train(job, data, prepare, world, interrupts, Tracker(), Console(quiet=True))
            if not for_caller:
                return trained.final
            return adjusted(job, trained.final, trained.data.train, {"val": trained.predicted_on(data.val)})[0]
    except BaseException as error:
        world.fail(error)
        raise


def run_worker(world: World) -> None:
    """Until rank 0 has no more jobs or is gone, or a signal ends the run."""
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
