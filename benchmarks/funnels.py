"""Training over the entire space (ESMM) against training on clicked rows only.

    python benchmarks/funnels.py

Both arms are the same network, `model=esmm`, with `model.entire_space` on and off. `single_task` is clicked-only
training with nothing shared, the ESMM paper's baseline. MetricValues are means over five seeds.
"""

import numpy as np
import pandas as pd
from common import header, main, row, spread, train

SEEDS = range(5)
ARMS = {
    "entire space (`esmm`)": ["model=esmm"],
    "clicked only, shared embeddings": ["model=esmm", "model.entire_space=false"],
    "clicked only, nothing shared": ["model=single_task"],
    "`aitm`": ["model=aitm"],
}


def impressions(rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Rows, P(click) and P(buy | click). Few click and far fewer buy; an item that draws clicks also sells."""
    world, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    appeal, quality = world.standard_normal((2, 300))
    x, item = rng.standard_normal((rows, 6)), rng.integers(300, size=rows)
    click = 1 / (1 + np.exp(3.4 - 1.2 * x[:, 0] - 0.6 * x[:, 1] - 0.8 * appeal[item]))
    buy = 1 / (1 + np.exp(3.8 - 0.6 * x[:, 0] - 0.8 * x[:, 2] - 0.5 * appeal[item] - 0.3 * quality[item]))
    clicked = rng.random(rows) < click
    frame = pd.DataFrame(x).add_prefix("x").assign(item_id=item, click=clicked, buy=clicked & (rng.random(rows) < buy))
    return frame, click, buy


def generated() -> None:
    """Errors against the known probabilities, over 100,000 fresh impressions, clicked or not."""
    fresh, click, buy = impressions(100_000, 99)
    header("training", "RMSE of P(buy given click)", "RMSE of P(click and buy)")
    for arm, words in ARMS.items():
        errors = []
        for seed in SEEDS:
            tasks = "data.tasks=[click, {name: buy, given: click}]"
            model = train("data=table", tasks, *words, f"seed={seed}", frames={"path": impressions(60_000, seed)[0]})
            predicted = model.predict(fresh)
            errors.append(
                [np.sqrt(np.mean(e**2)) for e in (predicted["buy"] - buy, predicted["buy.joint"] - click * buy)]
            )
        row([arm, *(spread(each) for each in zip(*errors, strict=True))])


def hillstrom() -> None:
    """Each seed also draws its own split, since one test split holds under 100 purchases."""
    header("training", "visit AUC", "conversion AUC, visitors", "conversion.joint AUC, all customers")
    for arm, words in ARMS.items():
        runs = [train("data=hillstrom", *words, f"seed={s}", f"data.split.seed={s}").metrics["test"] for s in SEEDS]
        row([arm, *(spread((run[task]["auc"] for run in runs), 3) for task in runs[0])])


if __name__ == "__main__":
    main(generated, hillstrom)
