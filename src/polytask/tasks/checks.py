"""Checks that settings name tasks which exist, and whose kinds suit them."""

from collections.abc import Sequence

from polytask.core.errors import PolytaskError, listing, suggest
from polytask.tasks.base import Task


def require_funnel(chain: Sequence[Task]) -> None:
    """Checks the kinds of a funnel's steps, which `chain` has in order."""
    *earlier, last = chain
    if not all(step.is_event for step in earlier) or not (last.is_event or last.may_end_funnel):
        raise PolytaskError(
            f"{last.name!r} is `given` {last.given!r}, but a funnel's steps must be binary, and only its last may be an "
            "amount. To train on some rows only, use `where`."
        )


def task_index(tasks: Sequence[Task], name: str, key: str) -> int:
    """Finds the position of the task that the setting `key` names."""
    names = [task.name for task in tasks]
    if name not in names:
        raise PolytaskError(f"Unknown task {name!r} in {key}. {suggest(name, names)}")
    return names.index(name)


def require_of_kinds(tasks: Sequence[Task], ability: str, setting: str, fix: str) -> None:
    """Refuses a `setting` that needs a method or a flag, `ability`, which some task's kind leaves as `Task` has it."""
    lacking = [task for task in tasks if not task.defines(ability)]
    if lacking:
        names = listing((f"{task.name!r} ({task.kind})" for task in lacking), 5)
        raise PolytaskError(f"{setting} cannot fit this kind of task: {names}. {fix}")
