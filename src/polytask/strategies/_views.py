"""Trains on some of the columns."""

from collections.abc import Collection
from dataclasses import replace

from polytask.rows.dataset import Split
from polytask.trained.model import Model
from polytask.trained.modules.combined import View, Viewing
from polytask.training.stage import Fitter, Stage


def fit_on_columns(fitter: Fitter, stage: Stage, columns: Collection[str]) -> Model:
    data = fitter.data
    if set(columns) == set(data.columns):
        return fitter.fit(stage)
    hidden = set(data.columns) - set(columns)
    shown = {name: [column not in hidden for column in data.schema.columns_of(name)] for name in data.schema.widths}
    view = View(shown)

    def blanked(split: Split) -> Split:
        return replace(split, rows=replace(split.rows, inputs=view(split.rows.inputs)))

    data = replace(data, train=blanked(data.train), val=blanked(data.val))
    rows = None if stage.rows is None else replace(stage.rows, inputs=view(stage.rows.inputs))
    model = fitter.on(data).fit(replace(stage, rows=rows))
    return replace(model, module=Viewing(view, model.module).eval())
