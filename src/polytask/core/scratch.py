"""Makes temporary folders, and reports when there is no room in them."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from polytask.core.errors import PolytaskError, first_line

OUT_OF_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields a folder that is removed afterwards. A write that finds no room in it is reported as such."""
    try:
        folder = tempfile.TemporaryDirectory(prefix="polytask-", ignore_cleanup_errors=True)
    except OSError as error:
        raise no_room(error) from None
    with folder as name:
        try:
            yield Path(name)
        except PolytaskError as error:
            cause = error.__context__
            if isinstance(cause, OSError) and cause.errno in OUT_OF_ROOM and name in str(error):
                raise no_room(cause) from None
            raise


def no_room(error: BaseException) -> PolytaskError:
    cause = getattr(error, "strerror", None) or first_line(error)
    return PolytaskError(
        f"The temporary folder ran out of room: {cause}. Free some space there, or set TMPDIR to a larger disk."
    )
