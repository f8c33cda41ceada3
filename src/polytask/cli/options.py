"""Reads the command line of `train` and `compare`: Hydra's options, and the settings between them."""

import argparse
import ast
from collections.abc import Sequence
from itertools import pairwise

from polytask.cli.parser import Parser
from polytask.config.app import ConfigLocation
from polytask.config.assignments import Assignments, nested, typed

INFO = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def hydra_parser(command: str) -> Parser:
    """Returns a parser of Hydra's options. `compare` has only those that say where the configs are, and -m."""
    parser = Parser(f"polytask {command}", add_help=False, allow_abbrev=False)
    parser.add_argument("overrides", nargs="*", help="key=value sets a key, and ~key deletes one")
    parser.add_argument("--config-dir", "-cd", help="Adds a folder of your own configs to the search path")
    parser.add_argument("--config-path", "-cp", help="The folder of the primary config, in place of polytask's")
    parser.add_argument("--config-name", "-cn", help="The primary config, in place of config.yaml")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--multirun", "-m", action="store_true", help="Run every combination of values")
    if command == "train":
        action.add_argument("--run", "-r", action="store_true", help="Run one job")
        action.add_argument("--cfg", "-c", choices=("job", "hydra", "all"), help="Show the config, and train nothing")
        action.add_argument("--info", "-i", choices=INFO, help="Show how it is composed")
        action.add_argument("--hydra-help", action="store_true", help="Show Hydra's help")
        action.add_argument("--shell-completion", "-sc", action="store_true", help="Install with install=bash")
        parser.add_argument("--package", "-p", help="With --cfg, the part of the config to show")
        parser.add_argument("--resolve", action="store_true", help="With --cfg, resolve the interpolations")
    return parser


def parse_command(command: str, arguments: Sequence[str]) -> tuple[argparse.Namespace, ConfigLocation, Assignments]:
    """Returns the options, the location and the settings. Any `--key=value` that is not Hydra's is a setting."""
    parser = hydra_parser(command)
    options, unknown = parser.parse_known_intermixed_args(_with_info_value(arguments))
    options.overrides = [word for word in arguments if word in options.overrides or word in unknown]  # in their order
    assignments: Assignments = {}
    for word in options.overrides:
        if word.startswith("-") and not (word.startswith("--") and "=" in word):
            parser.error(f"Unknown option {word}")
        assignments |= _from_sweep_agent(word.removeprefix("--")) if word.startswith("--") else typed([word])
    return options, ConfigLocation.of(options.config_dir, options.config_path, options.config_name), assignments


def _with_info_value(arguments: Sequence[str]) -> list[str]:
    """Gives a bare `--info` its value, so that it does not take the setting after it for one."""
    words = []
    for word, following in pairwise([*arguments, "-"]):
        lacks_value = "=" in following or following.startswith(("-", "~"))
        words.append("--info=all" if word in ("--info", "-i") and lacks_value else word)
    return words


def _from_sweep_agent(word: str) -> Assignments:
    """Reads a W&B agent's `--key=value`, whose value is as Python prints it: None, ['a', 'b'] or {'lr': 0.01}."""
    assignments = typed([word])
    key, _, text = word.partition("=")
    try:
        value = ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError):
        return assignments
    return nested({key: value}) if value is None or isinstance(value, list | dict) else assignments
