"""`python train.py model=ple data=census`: the same as `polytask train ...`."""

import sys

from polytask.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
