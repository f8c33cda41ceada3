"""Makes argparse's errors one line, as all others are."""

import argparse
from typing import NoReturn

from polytask.core.errors import PolytaskError


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise PolytaskError(f"{message}. See `{self.prog} --help`.")
