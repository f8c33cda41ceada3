"""Lists and texts that are longer than any in training."""

import numpy as np
import pandas as pd
import pytest
from support import quick_fit


def baskets(goods, rows=600):
    """Two goods in each, and the label says whether one is the saffron."""
    rng = np.random.default_rng(0)
    has_saffron = rng.random(rows) < 0.3
    items = [["saffron" if has else "salt", f"good{rng.integers(goods)}"] for has in has_saffron]
    return pd.DataFrame({"basket": items, "y": 5 * has_saffron + rng.normal(0, 0.1, rows)})


@pytest.mark.parametrize("model", ["ridge", "ple"])
@pytest.mark.parametrize("goods", [30, 90])
def test_the_order_of_a_long_list_decides_nothing(model, goods):
    fitted = quick_fit(baskets(goods), "y", model=model)
    others = [f"good{number}" for number in range(goods)] + ["new", "newer"]
    first, last, without = fitted.predict({"basket": [["saffron", *others], [*others[::-1], "saffron"], others]}).y
    assert first == pytest.approx(last, abs=1e-5) and abs(last - without) > 1e-4


def test_a_known_word_counts_at_the_end_of_a_long_text():
    frame = baskets(5).assign(basket=lambda rows: rows.basket.map(" ".join))
    model = quick_fit(frame, "y", text="basket", model="ridge")
    filler = " ".join(f"word{number}" for number in range(100))
    first, last, without = model.predict({"basket": [f"saffron {filler}", f"{filler} saffron", filler]}).y
    assert first == pytest.approx(last) and last > without + 0.5
