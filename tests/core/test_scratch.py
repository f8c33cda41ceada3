"""A full temporary folder is told from other failures by the error's number."""

import errno
import os

import pytest

from polytask import PolytaskError
from polytask.core.files import atomic
from polytask.core.scratch import scratch_folder


@pytest.mark.parametrize(
    ("number", "is_temporary", "message"),
    [
        (errno.ENOSPC, True, "temporary folder ran out of room"),
        (errno.ENOSPC, False, "Cannot write"),
        (errno.EACCES, True, "Cannot write"),
    ],
)
def test_only_a_lack_of_room_in_the_temporary_folder_is_blamed_on_it(number, is_temporary, message, tmp_path):
    with (
        pytest.raises(PolytaskError, match=message),
        scratch_folder() as folder,
        atomic((folder if is_temporary else tmp_path) / "file"),
    ):
        raise OSError(number, os.strerror(number))
