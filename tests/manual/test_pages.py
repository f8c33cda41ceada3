"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from support import ROOT, has_data, shop

from polytask.config.composing import as_overrides, composed, settings_of, typed

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FOR_A_CLUSTER = {"hydra/launcher=slurm", "trainer.num_nodes=2"}
DOWNLOADED = {
    "data=movielens": "ml-100k",
    "data=school": "school",
    "data=rotated_mnist": "mnist",
    "data=permuted_mnist": "mnist",
}


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def runs_here(words):
    """The commands for a cluster are run at a smaller size in tests/scale/."""
    folders = (DOWNLOADED[word] for word in words if word in DOWNLOADED)
    return not FOR_A_CLUSTER & set(words) and all(map(has_data, folders))


def settings_checked(words):
    swept = typed([word for word in words if word != "-m"])
    longest = max(map(len, swept.values()))
    choices = ({key: [each[at % len(each)]] for key, each in swept.items()} for at in range(longest))
    return [settings_of(composed(as_overrides(choice))) for choice in choices]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page) and page.stem != "pretrained"], ids=lambda page: page.stem
)
@pytest.mark.slow(but=["extending", "index", "ranking"])
def test_the_examples_run(page, cli, monkeypatch):
    """Training is cut to one short epoch. test_real_backbones.py runs the page that downloads."""
    monkeypatch.syspath_prepend(Path.cwd())
    for seed, name in enumerate(("my.csv", "new.csv", "labelled.csv")):
        shop(200, seed).drop(columns=["tier", "bought"]).to_csv(name, index=False)
    Path("examples").symlink_to(ROOT / "examples")
    shop(10, 3).assign(city="Lagos").to_csv("few_rows.csv", index=False)

    def train(*words, command="train"):
        if not runs_here(words):
            return 0, settings_checked(words)
        short = ["trainer.max_epochs=1", "++trainer.limit_train_batches=3", "logger=csv"]
        short += ["seeds=1", "folds=2"] * (command == "compare") + ["hydra.sweeper.n_trials=2"] * (
            "search=ple" in words
        )
        return cli(command, *words, *short)

    if page.stem == "using":
        train("data=table", "data.path=my.csv", "data.targets=[clicked,spend]", "hydra.run.dir=runs/first")
    for language, code in blocks(page):
        if language == "yaml" and (file := re.match(r"# ([\w/]+\.yaml)\n", code)):
            Path(file[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(file[1]).write_text(code[file.end() :])
        elif language == "yaml":
            Path("my.yaml").write_text(code)
            assert train("config=my.yaml")[0] == 0
        elif language == "python" and (file := re.match(r"# (\w+\.py)\n", code)):
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(code, {})
        for words in (shlex.split(line, comments=True) for line in code.splitlines() if language == "sh"):
            if "train.py" in words:
                done = train(*words[words.index("train.py") + 1 :])
            elif words[:2] == ["polytask", "train"] and "data=table" in words:
                done = train(*words[2:])
            elif words[:2] == ["polytask", "compare"]:
                done = train(*words[2:], command="compare")
            elif words[:1] == ["polytask"]:
                done = cli(*words[1:])
            else:
                done = [words[0] not in ("make", "source")]  # which CI itself runs
            assert done[0] == 0, (words, done)
    sys.modules.pop("model_prepare", None)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_resolve(page):
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
