"""The manual's examples, with the real backbones. They are downloaded, so only `.ci/run` asks for these tests."""

import re
from pathlib import Path

import numpy as np
import pytest
from backbones import vectors_of
from sentence_transformers import SentenceTransformer
from support import ROOT

pytestmark = pytest.mark.hub
TEXT, IMAGES = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/pretrained.md").read_text("utf-8"), re.S | re.M)


@pytest.fixture(autouse=True)
def examples(isolated):
    Path("examples").symlink_to(ROOT / "examples")


@pytest.mark.slow
def test_a_text_backbone_knows_words_that_the_table_lacks():
    exec(TEXT, names := {})
    good, bad = names["model"].predict(names["new"]).to_dict("records")
    assert good["stars.mean"] > bad["stars.mean"] + 1 and good["complained"] < bad["complained"]
    expected = SentenceTransformer(names["backbone"]["text"]["model"]).encode(names["new"]["review"])
    np.testing.assert_allclose(vectors_of(names["model"], names["new"]), expected, atol=1e-5)


@pytest.mark.slow
def test_an_image_backbone_tells_shapes_and_sizes():
    exec(IMAGES, names := {})
    found = names["model"].metrics["test"]
    assert found["shape"]["auc"] > 0.98 and found["side"]["r2"] > 0.8
