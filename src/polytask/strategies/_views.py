"""Training on some of the columns."""

from collections.abc import Collection
from dataclasses import replace

from polytask.data.dataset import Split
from polytask.predictor import Predictor
from polytask.predictor.modules.combined import View, Viewing
from polytask.stage import Learner, Stage


def fit_on_columns(learner: Learner, stage: Stage, columns: Collection[str]) -> Predictor:
    data = learner.data
    if set(columns) == set(data.transform.covariates):
        return learner.fit(stage)
    hidden = set(data.transform.covariates) - set(columns)
    view = View({name: [each not in hidden for each in data.schema.columns_of(name)] for name in data.schema.widths})

    def blanked(split: Split) -> Split:
        return replace(split, rows=replace(split.rows, inputs=view(split.rows.inputs)))

    data = replace(data, train=blanked(data.train), val=blanked(data.val))
    rows = None if stage.rows is None else replace(stage.rows, inputs=view(stage.rows.inputs))
    model = learner.on(data).fit(replace(stage, rows=rows))
    return replace(model, module=Viewing(view, model.module).eval())
