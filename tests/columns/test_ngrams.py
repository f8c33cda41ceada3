"""Text without a backbone."""

import numpy as np
import pandas as pd
import pytest
from backbones import SMALL, reviews
from support import quick_fit

from polytask.columns._ngrams import words_of


def test_words_are_found_in_any_script():
    assert words_of("Don’t ＢＵＹ café!很好 हिन्दी") == ["don't", "buy", "café", "!", "很", "好", "हिन्दी"]


@pytest.mark.parametrize("model", [SMALL, "lightgbm"], ids=["network", "trees"])
def test_ngrams_tell_the_order_of_chinese_characters(model):
    rng = np.random.default_rng(0)
    liked, filler = rng.random(600) < 0.5, lambda: "".join(rng.choice(list("我们这个东西的是了"), 6))
    frame = pd.DataFrame({"t": [filler() + ("好不" if each else "不好") + filler() for each in liked], "liked": liked})
    assert quick_fit(frame, "liked", 10, text="t", model=model).metrics["test"]["liked"]["auc"] > 0.97


def test_free_text_stays_out_with_a_note(cli):
    reviews().assign(review=lambda rows: rows.review + rows.x.map(" {}".format)).to_csv("t.csv", index=False)
    _, printed, _ = cli("train", "data=table", "data.path=t.csv", "data.targets=[liked]", "model=ridge", "logger=csv")
    assert "dropped: row id or free text" in printed and "data.text=[review]" in printed
