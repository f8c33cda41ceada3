"""What every rank but 0 does: take part in the jobs that rank 0 posts."""

import sys
import warnings
from contextlib import suppress

from polytask.core.interrupts import Interrupted, Interrupts
from polytask.core.ranks import RankInfo
from polytask.core.registry import import_plugins
from polytask.predictor import Predictor
from polytask.run.fitting import Fitting, Job
from polytask.run.team import Team, joined_locally


class DismissedError(Exception):
    """Rank 0 has no more jobs."""


def follow_one(team: Team) -> Predictor:
    """A failure is posted, for rank 0 to report."""
    team.turn_page()
    interrupts = Interrupts()
    try:
        with warnings.catch_warnings(action="ignore"), interrupts.listening():
            if (posted := team.wait("job")) is None:
                team.page.add("left", 1)
                raise DismissedError
            import_plugins(posted["settings"]["plugins"])
            with Fitting(Job.model_validate(posted), team, interrupts) as fitting:
                return fitting.fit(fitting.prepare()).final
    except BaseException as error:
        team.fail(error)
        raise


def follow(team: Team) -> None:
    """Until rank 0 has no more jobs or is gone, or a signal ends the run."""
    while True:
        try:
            follow_one(team)
        except (DismissedError, Interrupted):
            return
        except Exception:
            try:
                team.failure()
            except RuntimeError:
                return


if __name__ == "__main__":
    port, rank, ranks = map(int, sys.argv[1:])
    with suppress(Exception, Interrupted):
        follow_one(joined_locally(port, RankInfo(rank, ranks, ranks)))
