"""Test figures of every architecture with its default settings.

    python benchmarks/accuracy.py [census] [trees] [movielens]

Exits with 1 if a model misses its target.
"""

from common import header, main, row, train

from polytask.nn import MODELS, Architecture


def census() -> bool:
    """Every model that needs no funnel reaches an income AUC of 0.950, and PLE 0.949 on the MMoE paper's inputs."""
    header("data", "model", "income AUC", "never_married AUC", "parameters", "epochs")
    models = [name for name in MODELS.names() if issubclass(MODELS[name], Architecture)]
    runs = [("census", name, 0.950) for name in models if not MODELS[name].needs_funnel]
    reached = True
    for data, name, target in [*runs, ("census_mmoe", "ple", 0.949)]:
        model = train(f"data={data}", f"model={name}")
        aucs = [figures["auc"] for figures in model.metrics["test"].values()]
        size = sum(parameter.numel() for parameter in model.module.parameters())
        row([data, name, *(f"{auc:.4f}" for auc in aucs), f"{size:,}", model.metrics["train"]["epochs"]])
        reached &= aucs[0] >= target
    return reached


def trees() -> None:
    header("data", "model", "income AUC", "never_married AUC")
    for data in ("census", "census_mmoe"):
        test = train(f"data={data}", "model=lightgbm").metrics["test"]
        row([data, "lightgbm", *(f"{figures['auc']:.4f}" for figures in test.values())])


def movielens() -> bool:
    """CLS and PLE reach a `like` AUC of 0.76 with an `age` MSE of 0.0047."""
    header("model", "like AUC", "age MSE")
    reached = True
    for name in ("single_task", "cls", "ple"):
        test = train("data=movielens", f"model={name}").metrics["test"]
        row([name, f"{test['like']['auc']:.4f}", f"{test['age']['mse']:.5f}"])
        reached &= name == "single_task" or (test["like"]["auc"] >= 0.76 and test["age"]["mse"] <= 0.0047)
    return reached


if __name__ == "__main__":
    main(movielens, census, trees)
