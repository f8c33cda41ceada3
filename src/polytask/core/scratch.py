"""Makes temporary folders, and reports when there is no room in them."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from polytask.core.errors import PolytaskError, first_line


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields a folder that is removed afterwards. A failed write in it is reported as a lack of temporary space."""
    try:
        folder = tempfile.TemporaryDirectory(prefix="polytask-", ignore_cleanup_errors=True)
    except OSError as error:
        raise no_room(error) from None
    with folder as name:
        try:
            yield Path(name)
        except PolytaskError as error:
            if str(error).startswith("Cannot write") and name in str(error) and error.__context__:
                raise no_room(error.__context__) from None
            raise


def no_room(error: BaseException) -> PolytaskError:
    cause = getattr(error, "strerror", None) or first_line(error)
    return PolytaskError(
        f"The temporary folder ran out of room: {cause}. Free some space there, or set TMPDIR to a larger disk."
    )
