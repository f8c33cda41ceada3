"""The code on every page of the manual runs, and its links lead somewhere.

A page's blocks run in order, in an empty folder with small tables, and train for one epoch:

- a YAML or Python block whose first line is a comment with a file name is written to that file;
- any other YAML block is trained as a config file, and any other Python block is executed;
- each line of a shell block is a command, which runs in this process.

A block that follows `<!-- not run: REASON -->` is only checked: its Python compiles, and its commands' settings are valid.
"""

import json
import os
import re
import shlex
import shutil
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest
from serving import ask, in_a_thread
from support import ROOT, shop

import polytask
from polytask.config.composing import as_overrides, composed, settings_of, typed

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
OUTPUT_LANGUAGES = ("text", "")
EXAMPLE_ROWS = 200
# These replace the values that a command gives.
SMALLER = {
    "data.rows": 200,
    "folds": 2,
    "hydra.sweeper.n_trials": 2,
    "strategy.epochs": 1,
    "strategy.members": 2,
    "trainer.max_epochs": 1,
}
# A command with none of these keys would train on the whole of census.
NAMES_DATA = {"data", "config", "experiment", "resume"}
SMALL_TABLE = ["data=table", "data.path=my.csv", "data.targets=[clicked,spend]"]


@dataclass
class Block:
    language: str
    code: str
    runs: bool

    @property
    def commands(self):
        return [words for line in self.code.splitlines() if (words := shlex.split(line, comments=True))]


def code_blocks(page):
    found = BLOCK.findall(page.read_text("utf-8"))
    return [Block(language, code, not mark) for mark, language, code in found if language not in OUTPUT_LANGUAGES]


PAGES_WITH_CODE = [page for page in PAGES if code_blocks(page)]


def as_polytask_command(words):
    """`python train.py ...` is `polytask train ...`, whatever launches it."""
    return ["polytask", "train", *words[words.index("train.py") + 1 :]] if "train.py" in words else words


def shortened(command, words):
    keys = [word.partition("=")[0] for word in words]
    kept = [f"{key}={SMALLER[key]}" if key in SMALLER else word for key, word in zip(keys, words, strict=True)]
    added = ["logger=csv"]
    if "trainer.max_epochs" not in keys:
        added.append("trainer.max_epochs=1")
    if NAMES_DATA.isdisjoint(keys):
        added += SMALL_TABLE
    if command == "compare":
        added.append("seeds=1")
    if command == "compare" or "model=auto" in words:
        added.append("folds=2")
    return [*kept, *added]


def for_one_epoch(train):
    def train_briefly(*arguments, **settings):
        settings["trainer"] = settings.get("trainer", {}) | {"max_epochs": 1}
        if "folds" in settings or settings.get("model") == "auto":
            settings["folds"] = 2
        return train(*arguments, **settings)

    return train_briefly


def check_settings(words):
    """Composes and validates the settings, with every value that a sweep gives."""
    swept = typed([word for word in words if word != "-m"])
    for position in range(max(map(len, swept.values()))):
        choice = {key: [values[position % len(values)]] for key, values in swept.items()}
        settings_of(composed(as_overrides(choice)))


class Reader:
    """Does what a page's blocks say, one after another."""

    def __init__(self, cli, servers):
        self.cli, self.servers = cli, servers
        self.python_names = {}
        self.port = None

    def follow(self, block):
        file = re.match(r"# ([\w/]+\.(?:py|yaml))\n", block.code)
        if not block.runs:
            self.check(block)
        elif file:
            Path(file[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(file[1]).write_text(block.code[file.end() :], "utf-8")
        elif block.language == "yaml":
            Path("block.yaml").write_text(block.code, "utf-8")
            self.run(["polytask", "train", "config=block.yaml"])
        elif block.language == "python":
            exec(block.code, self.python_names)
        else:
            assert block.language == "sh", f"Nothing runs a block of {block.language}."
            for words in block.commands:
                self.run(words)

    def check(self, block):
        if block.language == "python":
            compile(block.code, "the block", "exec")
            return
        for words in map(as_polytask_command, block.commands):
            if words[0] == "make":
                assert re.search(rf"^{words[1]}:", (ROOT / "Makefile").read_text(), re.MULTILINE), words
            else:
                assert words[:2] == ["polytask", "train"], f"Nothing checks {words}."
                check_settings(words[2:])

    def run(self, words):
        program, command, *arguments = as_polytask_command(words)
        if program == "curl":
            headers = {"Content-Type": "application/json"}
            body = json.loads(arguments[arguments.index("--json") + 1])
            status, answer = ask(self.port, command.removeprefix("localhost:8000"), body, **headers)
            assert status == 200, answer
            return
        assert program == "polytask", f"Nothing runs {words}."
        if command == "serve":
            (folder,) = arguments
            self.port = self.servers.enter_context(in_a_thread(polytask.load(folder)))
            return
        if command in ("train", "compare"):
            arguments = shortened(command, arguments)
        status, _, errors = self.cli(command, *arguments)
        assert status == 0, f"{shlex.join(words)}\n{errors}"


@pytest.fixture
def tables():
    """The files that the pages name: the first rows of the examples, and stand-ins for a user's own."""
    shutil.copytree(ROOT / "examples", "examples")
    for file in Path("examples").glob("*.csv"):
        file.write_bytes(b"".join(file.read_bytes().splitlines(keepends=True)[: 1 + EXAMPLE_ROWS]))
    for seed, name in enumerate(("my.csv", "new.csv", "labelled.csv")):
        shop(200, seed).drop(columns=["tier", "bought"]).to_csv(name, index=False)
    shop(10, 3).assign(city="Lagos").to_csv("few_rows.csv", index=False)


@pytest.fixture
def reader(tables, cli, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("POLYTASK_DATA", os.environ.get("POLYTASK_DATA", "data"))  # which the examples' configs read
    monkeypatch.setattr(polytask, "fit", for_one_epoch(polytask.fit))
    monkeypatch.setattr(polytask, "compare", for_one_epoch(polytask.compare))
    monkeypatch.setattr("polytask.sklearn.base.fit", polytask.fit)
    with ExitStack() as servers:
        yield Reader(cli, servers)
    sys.modules.pop("model_prepare", None)  # every export writes a module of this name


@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda page: page.stem)
@pytest.mark.slow(but=[page.stem for page in PAGES_WITH_CODE])
def test_the_code_runs(page, reader):
    for block in code_blocks(page):
        reader.follow(block)


def test_a_block_that_is_not_run_still_has_its_settings_checked(reader):
    with pytest.raises(polytask.PolytaskError, match="expertz"):
        reader.follow(Block("sh", "srun python train.py model=mmoe model.expertz=8", runs=False))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_resolve(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
