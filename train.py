"""`python train.py model=ple data=census` is the same as `polytask train model=ple data=census`."""

import sys

from polytask.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
