"""The pages, as a browser builds them."""

import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from support import quick_fit, shop

import polytask
from polytask import DataWarning

NAMES = ["<script>alert(1)</script>", "$x_1$", "点击"]
BROWSER = shutil.which("chromium")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.sources = [], [], []
        flags = [
            "--headless",
            "--no-sandbox",
            "--disable-background-networking",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ]
        command = [
            BROWSER,
            *flags,
            f"--user-data-dir={Path.cwd()}/profile",
            "--dump-dom",
            Path(path).absolute().as_uri(),
        ]
        self.feed(subprocess.run(command, capture_output=True, text=True, check=True, timeout=90).stdout)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.sources += [value for key, value in attributes if key in ("src", "href", "xlink:href")]

    def handle_data(self, data):
        self.texts.append((self.tags[-1] if self.tags else "", data.strip()))

    def within(self, tag):
        return [text for where, text in self.texts if where == tag and text]


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
@pytest.mark.slow
def test_both_pages_stand_alone_and_show_names_as_text(cli):
    shop(400).rename(columns=dict(zip(["clicked", "spend", "tier"], NAMES, strict=True))).to_csv(
        "shop.csv", index=False
    )
    words = [
        "data=table",
        "data.path=shop.csv",
        f"data.targets=[{','.join(NAMES)}]",
        "trainer.max_epochs=2",
        "logger=csv",
    ]
    assert (
        cli("compare", *words, "models=[mmoe]", "seeds=1", "folds=2", "weighting=uncertainty", "hydra.run.dir=out")[0]
        == 0
    )
    for path, first in (("out", "Gains"), ("out/runs/mmoe-seed0", "Scores")):
        page = Page(f"{path}/report.html")
        assert "script" not in page.tags and all(each.startswith(("#", "data:")) for each in page.sources)
        assert set(NAMES) <= set(page.within("th")) & set(page.within("text"))
        titles = [title.partition(" (")[0] for title in page.within("h2")]
        assert titles[0] == first and "rows" in page.within("p")[0]
        assert {"Learning curves", "Calibration", "Loss weights", "Gate use", "Task relations"} <= set(titles)


def test_a_continual_runs_page_has_its_matrix_and_the_warnings(cli):
    shop(200).assign(copy=lambda rows: rows.spend).to_csv("shop.csv", index=False)
    words = ["data=table", "data.path=shop.csv", "data.targets=[clicked,spend]", "trainer.max_epochs=2", "logger=csv"]
    assert cli("train", *words, "strategy=ewc", "hydra.run.dir=run")[0] == 0
    page = Path("run/report.html").read_text()
    assert "after learning" in page and "copy" in page.partition("Warnings about the data")[2]


def test_a_report_that_fails_loses_no_model(monkeypatch):
    monkeypatch.setattr("polytask.report.run.write_page", lambda *_: 1 / 0)
    with pytest.warns(DataWarning, match="Could not write report.html"):
        quick_fit(shop(100), ["clicked", "spend"], run_dir="run")
    assert polytask.load("run").metrics["test"]["spend"]["rows"] and not Path("run/report.html").exists()
