"""Text, images and vectors on real tables, with baselines in the same run. It downloads three small backbones.

    python benchmarks/pretrained.py [emotions] [reviews] [pictures] [molecules] [speed]

Each table has one 80/20 split as in suite.py, with at most 6,400 training rows and 4,000 test rows. Our models cut
their validation rows from the training rows. Settings that a row does not name are the defaults.
"""

import base64
import io
import os
import tempfile
import time
import warnings
from dataclasses import dataclass
from statistics import fmean
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch
import transformers
from common import header, main, row
from contenders import PEERS
from PIL import Image
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_union
from tables import fit_settings, suite_table
from trial import cut, score

import polytask
from polytask.columns.base import role_named
from polytask.columns.encoding import Texts
from polytask.core.rules import Rules
from polytask.core.text import DATA_URI, ITEM_SEPARATOR
from polytask.pretrained.settings import Backbones
from polytask.pretrained.store import Backbone, Place

MINILM, DINO, RESNET = "sentence-transformers/all-MiniLM-L6-v2", "facebook/dinov2-small", "microsoft/resnet-18"
TRAINING_ROWS, TEST_ROWS = 6400, 4000
BATCH = 32


@dataclass
class Case:
    train: pd.DataFrame
    test: pd.DataFrame
    about: dict[str, Any]

    @classmethod
    def of(cls, name: str, test_rows: int = TEST_ROWS) -> "Case":
        rows, about = suite_table(name)
        train, test = cut(rows, about, 0, TRAINING_ROWS)
        return cls(train, test[:test_rows], about)

    def ours(self, **settings: Any) -> dict[str, dict[str, float]]:
        """Each task's test metrics."""
        given = fit_settings(self.about) | {"text": self.about.get("text"), "image_columns": self.about.get("image")}
        given["split"]["test"] = 0
        return polytask.fit(self.train, verbose=False, **given | settings).evaluate(self.test)["tasks"]

    def aucs(self, **settings: Any) -> list[float]:
        return [task["auc"] for task in self.ours(**settings).values()]

    def scored(self, predictions: dict[str, np.ndarray]) -> list[float]:
        return [
            score(each, self.test[name], sorted(self.train[name].dropna().unique()))
            for name, each in predictions.items()
        ]

    def tf_idf(self) -> list[float]:
        """Words, pairs of words and pieces of words, with a logistic regression for each task."""
        train, test = (rows[self.about["text"]].fillna("").agg(" ".join, axis=1) for rows in (self.train, self.test))
        common = {"min_df": 2, "sublinear_tf": True}
        words, pieces = (
            TfidfVectorizer(ngram_range=(1, 2), **common),
            TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), **common),
        )
        union = make_union(words, pieces)
        x, x_test = union.fit_transform(train), union.transform(test)
        models = {name: LogisticRegression(max_iter=500).fit(x, self.train[name]) for name in self.about["targets"]}
        return self.scored({name: model.predict_proba(x_test) for name, model in models.items()})


def shown(title: str, *figures: float) -> float:
    row([title, *(f"{each:.3f}" for each in figures)])
    return figures[0]


def emotions() -> bool:
    case, frozen = Case.of("goemotions"), {"text": {"model": MINILM}}
    tuned = {"text": {"model": MINILM, "mode": "finetune"}}
    header("goemotions", "mean AUC")
    shown("TF-IDF with logistic regression", fmean(case.tf_idf()))
    ngrams = shown("n-grams", fmean(case.aucs()))
    vectors = shown("MiniLM, frozen", fmean(case.aucs(encoder=frozen)))
    shown("MiniLM, frozen, `folds=5`", fmean(case.aucs(encoder=frozen, folds=5)))
    moved = shown("MiniLM, fine-tuned for 3 epochs", fmean(case.aucs(encoder=tuned, trainer={"max_epochs": 3})))
    return ngrams >= 0.83 and vectors >= 0.865 and moved >= 0.915


def reviews() -> bool:
    case, frozen = Case.of("clothing_reviews", TEST_ROWS // 2), {"text": {"model": MINILM}}
    others = [name for name in case.train if name not in (*case.about["text"], *case.about["targets"])]
    header("clothing_reviews, AUC", *case.about["targets"])
    figures = {
        "TF-IDF with logistic regression": case.tf_idf,
        "n-grams, text alone": lambda: case.aucs(drop=others),
        "n-grams, with the other columns": case.aucs,
        "MiniLM, frozen, text alone": lambda: case.aucs(encoder=frozen, drop=others),
        "MiniLM, frozen, with the other columns": lambda: case.aucs(encoder=frozen),
    }
    found = {}
    for title, measure in figures.items():
        found[title] = np.array(measure())
        shown(title, *found[title])
    tf_idf, alone, mixed, *_ = found.values()
    return bool((mixed > tf_idf).all() and (mixed > alone - 0.002).all())


def pictures() -> bool:
    case = Case.of("cifar100")

    def accuracies(case: Case, **settings: Any) -> list[float]:
        tasks = case.ours(**settings)
        return [tasks[name]["accuracy"] for name in ("fine_label", "coarse_label")]

    def as_columns(rows: pd.DataFrame) -> pd.DataFrame:
        pixels = np.stack([np.asarray(Image.open(io.BytesIO(each))).ravel() for each in rows.image])
        return pd.concat([pd.DataFrame(pixels).add_prefix("p"), rows.drop(columns="image")], axis=1)

    header("cifar100, accuracy", "fine", "coarse")
    of_pixels = Case(as_columns(case.train), as_columns(case.test), case.about)
    shown("`encoder=conv`, from nothing", *accuracies(of_pixels, encoder="conv", image=[32, 32, 3], image_columns=None))
    shown("resnet-18 at 128 pixels, frozen", *accuracies(case, encoder={"image": {"model": RESNET, "size": 128}}))
    dino = {"model": DINO, "size": 112}
    frozen = shown("dinov2-small at 112 pixels, frozen", *accuracies(case, encoder={"image": dino}))
    tuned = {"encoder": {"image": dino | {"mode": "finetune", "layers": 2}}, "trainer": {"max_epochs": 2}}
    shown("the same, its top 2 layers fine-tuned for 2 epochs", *accuracies(case, **tuned))
    return frozen >= 0.85


def molecules() -> bool:
    case = Case.of("tox21")
    case.about["drop"].append("smiles")

    def as_columns(rows: pd.DataFrame) -> pd.DataFrame:
        return pd.concat(
            [pd.DataFrame(np.stack(rows.fingerprint)).add_prefix("bit"), rows.drop(columns="fingerprint")], axis=1
        )

    header("tox21, split by scaffold", "mean AUC")
    warnings.filterwarnings("ignore", module="lightgbm")
    trees = PEERS["LightGBM"](
        as_columns(case.train), as_columns(case.test).drop(columns=list(case.about["targets"])), case.about
    )
    theirs = shown("LightGBM, five folds", fmean(case.scored(trees)))
    network = shown("`ple`", fmean(case.aucs()))
    blend = shown("`auto`, 200 s", fmean(case.aucs(model={"name": "auto", "seconds": 200})))
    return network >= theirs - 0.005 and blend > theirs


def speed() -> bool:
    """The backbones are loaded before the clock starts. A plain loop is timed before and after ours."""
    texts = list(Case.of("goemotions").train.text[:2000])
    files = list(Case.of("cifar100").train.image[:320])
    backbones = Backbones(text={"model": MINILM}, image={"model": DINO, "size": 112})
    tokenizer, minilm = (
        transformers.AutoTokenizer.from_pretrained(MINILM),
        transformers.AutoModel.from_pretrained(MINILM),
    )
    sizes = {"size": {"shortest_edge": 128}, "crop_size": {"height": 112, "width": 112}}
    processor = transformers.AutoImageProcessor.from_pretrained(DINO, backend="pil", **sizes)
    dino = transformers.AutoModel.from_pretrained(DINO)

    def loop_over_texts() -> None:
        ordered = sorted(texts, key=len)
        for at in range(0, len(ordered), BATCH):
            minilm(**tokenizer(ordered[at : at + BATCH], padding=True, truncation=True, return_tensors="pt"))

    def loop_over_images() -> None:
        for at in range(0, len(files), BATCH):
            dino(**processor([Image.open(io.BytesIO(each)) for each in files[at : at + BATCH]], return_tensors="pt"))

    def seconds(function: Any, *arguments: Any) -> float:
        start = time.perf_counter()
        with torch.inference_mode():
            function(*arguments)
        return time.perf_counter() - start

    uris = [f"{ITEM_SEPARATOR}{DATA_URI};base64,{base64.b64encode(each).decode()}" for each in files]
    header("time over that of a plain batched loop", "first run", "second run")
    ratios = []
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, POLYTASK_CACHE=folder):
        for name, cells, loop in (("text", texts, loop_over_texts), ("image", uris, loop_over_images)):
            role = role_named(name)
            feature = role.backbone_fields(backbones, Rules())
            encoder = role.backbone_encoder(feature, Backbone.of(feature["fitted"]), Place())
            encoder(Texts.of(cells[:1]))
            before, first, second, after = (
                seconds(loop),
                *(seconds(encoder, Texts.of(cells)) for _ in range(2)),
                seconds(loop),
            )
            ratios.append(shown(name, first / fmean([before, after]), second / fmean([before, after])))
    return max(ratios) <= 1.1


if __name__ == "__main__":
    main(emotions, reviews, pictures, molecules, speed)
