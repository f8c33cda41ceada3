"""The training strategies with their default settings.

    python benchmarks/strategies.py [census] [continual]

Exits with 1 if one misses its target.
"""

from common import SEEDS, header, main, row, spread, train, train_plain


def census() -> bool:
    """`alternating` and `finetune` reach an income AUC of 0.951, and fine-tuning lowers no validation score."""
    header("strategy", "income AUC", "never_married AUC", "epochs")
    reached = True
    for strategy in ("joint", "alternating", "finetune"):
        metrics = train("data=census", f"strategy={strategy}").metrics
        aucs = [figures["auc"] for figures in metrics["test"].values()]
        row([strategy, *(f"{auc:.4f}" for auc in aucs), metrics["train"]["epochs"]])
        reached &= aucs[0] >= 0.951 and all(t["after"] >= t["before"] for t in metrics.get("finetune", {}).values())
    return reached


def continual() -> bool:
    """EWC ends at a mean accuracy of 0.90, with at most half the forgetting of plain sequential training."""
    header("training", "mean accuracy", "forgetting in accuracy", "forgetting in AUC")
    found = []
    for title, words in (("`ewc`", ()), ("`strategy.strength=0`", ("strategy.strength=0",))):
        common = ("data=permuted_mnist", "model=shared_bottom", "strategy=ewc", *words)
        runs = [train_plain(*common, f"seed={seed}").metrics for seed in SEEDS]
        accuracy = [run["summary"]["test"]["mean"]["accuracy"] for run in runs]
        forgetting = [run["continual"]["accuracy"]["forgetting"] for run in runs]
        row([title, *map(spread, (accuracy, forgetting, [run["continual"]["forgetting"] for run in runs]))])
        found.append((sum(accuracy) / len(SEEDS), sum(forgetting)))
    return found[0][0] >= 0.9 and found[0][1] <= found[1][1] / 2


if __name__ == "__main__":
    main(continual, census)
