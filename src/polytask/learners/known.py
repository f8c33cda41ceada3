"""`data.known`: fits the correction that known labels make, on rows that the model has not trained on.

In each step some known labels are hidden at random, so that one correction serves any pattern. Each of its copies
leaves out a part of the rows, which it then predicts. Those predictions decide how far each task trusts it.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from polytask.columns.known import KNOWN
from polytask.core.batch import Batch
from polytask.core.seeds import generator, seeded
from polytask.metrics.scores import score
from polytask.metrics.units import units_of
from polytask.metrics.values import main_value
from polytask.objectives.losses import CellLosses
from polytask.predictor.modules.informed import COPIES, Correction
from polytask.rows.dataset import Predicted
from polytask.schema import Schema
from polytask.trained.outputs import activate, outputs_for

MOST_ROWS = 50_000
STEPS, BATCH_SIZE, RATE = 1000, 256, 0.03
LINEAR_PENALTY, CURVED_PENALTY = 1.0, 0.5  # against the summed loss of a task's rows
WHOLE_SHARE = 2 / 3  # of the rows, which show all the labels that they have
LARGE_LOSS = 3.0  # past which a loss counts by its log, so that no wild row decides
BEYOND = 1.5  # times the largest that these rows have, up to which a new row's label is followed
TRUSTS = ((0, 0), (0.5, 0), (1, 0), (0.5, 0.5), (1, 0.5), (1, 1))
FEWEST_ROWS = 10  # with both labels, to say what one is worth to the other
MOST_PAIRS = 2_500  # of a task and a label, for which that is measured


@dataclass
class KnownLabels:
    """Holds held-out rows with a model's predictions, which saw no label."""

    schema: Schema
    held_out: Predicted
    seed: int

    def __post_init__(self) -> None:
        if len(self.held_out.split) > MOST_ROWS:
            chosen = torch.randperm(len(self.held_out.split), generator=generator(self.seed, KNOWN))[:MOST_ROWS]
            self.held_out = self.held_out.take(chosen.sort().values.numpy())
        self.rows = self.held_out.split.rows
        self.outputs = outputs_for(self.schema, self.held_out.predictions, self.rows.inputs)
        self.part = torch.from_numpy(np.unique(units_of(self.held_out.split).of_row, return_inverse=True)[1] % COPIES)
        self.losses = CellLosses(self.schema, learns_noise=True)
        with seeded(self.seed, KNOWN):
            self.correction = Correction(self.schema)
        self.correction.center[:, 0] = self.outputs.mean(1)
        self.evidence = self.correction.evidence(self.outputs, self.rows.inputs)
        self.correction.reach[:] = (BEYOND * self.evidence.abs().amax(2, keepdim=True)).clamp_min(1)

    def fitted(self) -> Correction:
        self._train()
        self.correction.requires_grad_(False)
        self.losses.requires_grad_(False)
        self._choose_trust()
        return self.correction

    @torch.enable_grad()
    def _train(self) -> None:
        correction, random, inputs = self.correction, generator(self.seed, KNOWN, "steps"), self.rows.inputs
        unread = {name: inputs[name][:, :0] for name in self.schema.covariates}  # which would only take time to draw
        rows = replace(self.rows, inputs=inputs.replace(**unread))
        optimizer = torch.optim.Adam([*correction.parameters(), *self.losses.parameters()], RATE, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
        labelled = (rows.observed * rows.weights).sum(0).clamp_min(1)
        for _ in range(STEPS):
            picks = torch.randint(len(rows), (BATCH_SIZE,), generator=random)
            outputs = self.outputs[:, picks].float()
            linear, curved = correction.parts(outputs, self.evidence[:, :, picks] * self._shown(BATCH_SIZE, random))
            both = torch.cat([outputs + linear, outputs + linear.detach() + curved]).transpose(0, 1).flatten(1)
            losses = self.losses(both, _repeated(rows.take(picks), 2 * COPIES)).view(-1, 2, COPIES, BATCH_SIZE)
            losses = LARGE_LOSS * (losses / LARGE_LOSS).asinh()
            trains = self.part[picks] != torch.arange(COPIES)[:, None]
            sums = (losses * trains).sum((1, 2, 3)) * len(rows) / BATCH_SIZE
            penalties = LINEAR_PENALTY * correction.slopes.square().sum((0, 2, 3))
            penalties = penalties + CURVED_PENALTY * correction.last.square().sum((0, 2, 3))
            inner = CURVED_PENALTY * (correction.of_labels.square().sum() + correction.of_outputs.square().sum())
            optimizer.zero_grad()
            ((sums.index_add(0, correction.owner, penalties) / labelled).sum() + inner / len(rows)).backward()
            optimizer.step()
            schedule.step()

    def _shown(self, rows: int, random: torch.Generator) -> Tensor:
        """Marks [K, 1, rows]. A row that does not show all its labels shows a share of its own."""
        return torch.rand(len(self.evidence), 1, rows, generator=random) < torch.rand(rows, generator=random) / (
            1 - WHOLE_SHARE
        )

    @cached_property
    def some_shown(self) -> Tensor:
        return self._shown(len(self.rows), generator(self.seed, KNOWN, "shown"))

    def _left_out(self, shown: Tensor | float) -> Tensor:
        """Returns both parts [2, O, N], each row's from the copy that has not trained on it."""
        blocks = zip(
            self.outputs.split(1024, 1), (self.evidence * shown).split(1024, 2), self.part.split(1024), strict=True
        )
        return torch.cat(
            [
                torch.stack(self.correction.parts(outputs, evidence)).take_along_dim(part[None, None, None], 1)[:, 0]
                for outputs, evidence, part in blocks
            ],
            2,
        )

    def _choose_trust(self) -> None:
        patterns = [self._left_out(1), self._left_out(self.some_shown)]
        losses = [
            sum(
                self.losses(self.outputs + first * linear + second * curved, self.rows).sum(1)
                for linear, curved in patterns
            )
            for first, second in TRUSTS
        ]
        best = torch.stack(list(map(torch.as_tensor, losses))).nan_to_num(torch.inf).argmin(0)
        self.correction.trust[:, :, 0] = torch.tensor(TRUSTS)[best].T

    def predicted(self, shown: Tensor | float = 1) -> Predicted:
        """Predicts the rows from the known labels that are marked, which are then the only ones in their inputs."""
        split, inputs = self.held_out.split, self.rows.inputs
        outputs = self.correction.corrected(self.outputs, *self._left_out(shown))
        known = inputs[KNOWN].masked_fill((self.evidence * shown)[:, 0].T == 0, torch.nan)
        split = replace(split, rows=replace(self.rows, inputs=inputs.replace(known=known)))
        return replace(self.held_out, split=split, predictions=activate(self.schema, outputs, inputs).numpy())

    def worth(self) -> dict[str, dict[str, Any]]:
        """Measures by target and label how much the main metric gains from that label alone, on the rows with both."""
        schema, features = self.schema, self.schema.inputs[KNOWN]
        main = {target.main_metric for target in schema.targets}
        found: dict[str, dict[str, Any]] = {target.name: {} for target in schema.targets}
        for at, feature in enumerate(features[: MOST_PAIRS // len(schema.targets)]):
            rows = np.flatnonzero(self.evidence[at, 0])
            informed = self.predicted(torch.eye(len(features))[at, :, None, None]).take(rows)
            before, after = (
                score(schema, own.predictions, own.split, only=main) for own in (self.held_out.take(rows), informed)
            )
            for place, target in enumerate(schema.targets):
                pairs = zip(before.of_target(schema, target), after.of_target(schema, target), strict=True)
                gains = [
                    new - old
                    for without, known in pairs
                    if (old := main_value(without)) is not None and (new := main_value(known)) is not None
                ]
                both = int(informed.split.rows.observed[:, place].sum())
                if gains and both >= FEWEST_ROWS and self.correction.sees[place, at]:
                    found[target.name][feature.part] = {"gain": float(np.mean(gains)), "rows": both}
        return found


def _repeated(rows: Batch, times: int) -> Batch:
    def repeated(cells: Tensor) -> Tensor:
        return torch.cat([cells] * times)

    return rows.with_labels_mapped(rows.inputs.map(repeated), repeated)
