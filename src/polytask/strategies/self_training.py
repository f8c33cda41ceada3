from polytask.core.settings import Count, Positive
from polytask.strategies import STRATEGIES, Traits
from polytask.strategies._labelling import newly_labelled, open_cells, pseudo_labelled
from polytask.strategies._rounds import best_round, val_score
from polytask.trained.model import Model
from polytask.training.stage import Fitter, Stage


@STRATEGIES.register("self_training")
@Traits(needs_rows=True, needs_validation=True)
def self_training(fitter: Fitter, *, rounds: Count = 3, growth: Positive = 3.0) -> Model:
    """Fits, labels the unlabelled rows that the model is surest of, and fits again from new weights (Yarowsky 1995).

    Round r labels up to r times `growth` times as many rows as have labels, all of them afresh. Round 0 labels none.
    """
    known = fitter.data.train.rows
    cells = open_cells(fitter.data, "self_training")
    models: list[Model] = []
    report = []
    for number in range(rounds + 1):
        rows = pseudo_labelled(known, cells, models[-1], number * growth) if models else known
        models.append(fitter.fit(Stage(name := f"round-{number}", rows)))
        score = val_score(fitter, name, models[-1])
        report.append({"round": number, "labelled": newly_labelled(known, rows), "val_score": score})
    return models[best_round(fitter, "round", report)]
