"""Small generated logs of a recommender."""

import numpy as np
import pandas as pd


def three_tables(rows=1200, seed=0):
    """A log, its users and its items. The labels depend on the side tables' columns."""
    rng = np.random.default_rng(seed)
    users = pd.DataFrame(
        {"user": np.arange(60), "age": rng.uniform(18, 70, 60).round(1), "country": ["no", "br", "jp"] * 20}
    )
    items = pd.DataFrame(
        {
            "item": [f"I{at}" for at in range(40)],
            "price": rng.uniform(1, 9, 40).round(2),
            "tags": [list(rng.choice(list("abcd"), 2, replace=False)) for _ in range(40)],
            "added": pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(0, 300, 40), "D"),
            "shop": "ours",
        }
    )
    user, item = rng.integers(0, 60, rows), rng.integers(0, 40, rows)
    log = pd.DataFrame({"user": user, "item": items["item"].to_numpy()[item], "at": np.arange(rows)})
    log["click"] = (items["price"].to_numpy()[item] + rng.normal(0, 1.5, rows) < 4.5).astype(int)
    log["spend"] = (log["click"] * users["age"].to_numpy()[user] * rng.gamma(4, 0.25, rows)).round(2)
    return log, users, items


def seen_before(rows, items=12, length=4, seed=0):
    """`y` says whether the row's item is among the earlier ones."""
    rng = np.random.default_rng(seed)
    seen = rng.random((rows, items)).argsort(1)[:, :length] + 100
    item = rng.integers(100, 100 + items, rows)
    return pd.DataFrame({"item": item, "seen": list(seen), "y": (seen == item[:, None]).any(1).astype(int)})
