"""Predicts when an event comes, and of which cause, from rows in which it may not have come yet.

Shape letters: C causes, K intervals, W outputs, B or N rows.
"""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import torch
from pydantic import AfterValidator, BeforeValidator, Field
from torch import Tensor

from polytask.core import influence
from polytask.core.errors import PolytaskError, count, listing, warn
from polytask.core.metric import Metric, Scored
from polytask.core.settings import Names, Positive, as_list
from polytask.core.survival_metrics import Pairs, censoring_weights, pairs
from polytask.core.text import MISSING, category_key, fold, truth
from polytask.tasks.base import KINDS, Rule, Task

INTERVALS = 10  # with equally many events, and further ones that end at `times`
MODELLED = 0.98  # of the events. The latest few would stretch the last interval far, and count as censored at its end
EVENTS_IN_INTERVAL = 10  # at least, where there are few
MOST_TIMES, MOST_CAUSES = 50, 20
FEWEST_ROWS = 5  # of a cause that is taken at its word
DRIFT = 0.05  # how readily a row's relative risk changes from one interval to the next
PSEUDO_ROWS = 0.05
TINY = 1e-30

Times = Annotated[
    tuple[Positive, ...],
    Field(max_length=MOST_TIMES),
    BeforeValidator(as_list),
    AfterValidator(lambda times: tuple(sorted(set(times)))),
]


def _pairs(rows: Scored, cause: int) -> Pairs:
    """For one cause, a row that had another never gets it (Wolbers and others 2014). Cause 0 is any."""
    times, causes = rows.labels.T
    is_event = causes == cause if cause else causes > 0
    risks = rows.predicted[:, cause * (1 + len(rows.task.times))]
    return pairs(risks, np.where((causes > 0) & ~is_event, np.inf, times), is_event, rows.weights)


def _concordance(cause: int = 0) -> Metric:
    return Metric(
        lambda rows: _pairs(rows, cause).concordance,
        bounds=(0, 1),
        influence=lambda rows: _pairs(rows, cause).influence,
    )


def _brier_terms(rows: Scored, chosen: tuple[float, ...]) -> np.ndarray | None:
    """Averages each row's weighted squared error over the causes, and over those times that some row has reached."""
    (times, causes), task, terms = rows.labels.T, rows.task, []
    for by in (by for by in chosen or task.times if by <= times.max() or causes.all()):
        seen = censoring_weights(times, causes, rows.weights, by)
        for cause, prefix in enumerate(task.cause_prefixes, 1):
            chances = rows.predicted[:, task.main_columns.index(prefix + by_column(by))]
            terms.append(seen * (chances - ((causes == cause) & (times <= by))) ** 2)
    return np.mean(terms, 0) if terms else None


def _brier(*chosen: float) -> Metric:
    terms: Any = partial(_brier_terms, chosen=chosen)
    return Metric(
        lambda rows: None if (own := terms(rows)) is None else rows.mean(own),
        lower_is_better=True,
        bounds=(0, 1),
        influence=lambda rows: influence.on_mean(terms(rows), rows.weights),
    )


def by_column(time: float) -> str:
    return f".by{time:.10g}"


@KINDS.register("survival")
class Survival(Task):
    """Fits a life table: for each interval, the log-odds that a row which reaches it has each cause there, and not none.

    A label is a time and the number of its cause, or 0 if it is censored. A censored row counts for the share of its
    last interval that it was seen in. The predictions are sums of the chances that follow, so they never fall with time.
    """

    metrics: ClassVar = {"concordance": _concordance(), "brier": _brier()}
    main_metric: ClassVar = "concordance"
    loss_metric: ClassVar = "brier"
    example: ClassVar = (0, 30, 365, 1825)
    predicts_mean: ClassVar = False
    label_range: ClassVar = (0, math.inf)

    event: str | None = None
    censored: Annotated[Names, BeforeValidator(lambda values: list(map(str, as_list(values))))] = ()
    times: Times = ()
    causes: Names = ()
    cuts: tuple[float, ...] = ()  # where intervals end, besides at `times`

    # From a table

    def for_pairs(self, numbers: np.ndarray, qualifiers: np.ndarray) -> Self:
        task = self.model_copy(update={"causes": self.causes or self._causes_among(qualifiers)})
        number_of = dict.fromkeys(qualifiers, 1.0)
        for text in number_of:
            with suppress(ValueError):  # which is raised again, with its row
                number_of[text] = task.qualifier_of(text)
        causes = np.array([number_of[text] for text in qualifiers])
        ends = numbers[causes > 0]
        self._check_events(ends, causes)
        if self.times and self.times[-1] > numbers.max():
            raise PolytaskError(
                f"`times` of {self.name!r} has {self.times[-1]:g}, and no row is followed past {numbers.max():g}. "
                "Choose earlier times, in the label's unit."
            )
        quartiles = np.quantile(ends[ends > 0], [0.25, 0.5, 0.75])
        times = self.times or tuple(sorted({min(float(f"{time:.2g}"), float(numbers.max())) for time in quartiles}))
        intervals = min(max(len(ends) // EVENTS_IN_INTERVAL, 1), INTERVALS)
        cuts = np.quantile(ends, MODELLED * np.arange(1, intervals + 1) / intervals, method="inverted_cdf")
        return task.model_copy(update={"times": times, "cuts": self.cuts or tuple(np.unique(cuts).tolist())})

    def _check_events(self, ends: np.ndarray, causes: np.ndarray) -> None:
        if not ends.any():
            raise PolytaskError(f"Task {self.name!r} has no event after the time 0. Check its `event` and `censored`.")
        if causes.all() and (unsaid := int(np.isnan(causes).sum())):
            raise PolytaskError(
                f"No row of {self.name!r} is censored, and its event is empty in {count(unsaid, 'row')} with a time. "
                f"If that means no event yet, write 0 there, or set event: {self.event} IS NOT NULL."
            )
        if causes.all():
            warn(
                f"No row of {self.name!r} is censored: every time counts as an event. If not, name a column in `event`."
            )
        if self.times and self.times[-1] < np.quantile(ends[ends > 0], 0.01):
            warn(
                f"Hardly any event of {self.name!r} comes by {self.times[-1]:g}; half come by {np.median(ends):g}. "
                "Give `times` in the label's unit, which for a column of durations is seconds."
            )

    def _causes_among(self, qualifiers: np.ndarray) -> tuple[str, ...]:
        if not self.censored:
            return ()
        rows = Counter(text.removeprefix(">") for text in qualifiers if text not in (None, ">") and text[0] != "<")
        texts = [text for text, _ in rows.most_common()]
        if not any(map(self._is_censored, texts)):
            raise PolytaskError(
                f"`censored` of {self.name!r} is {listing(map(repr, self.censored))}, and its `event` has only {listing(map(repr, texts), 8)}. "
                "Name the one that means no event yet."
            )
        known = (text for text in reversed(texts) if not self._is_censored(text) and fold(text) not in MISSING)
        causes = {category_key(text): text.removesuffix(".0") for text in known}
        if len(causes) > MOST_CAUSES:
            raise PolytaskError(
                f"Task {self.name!r} has {len(causes):,} causes; the limit is {MOST_CAUSES}. Merge some."
            )
        if rare := [repr(text) for text in causes.values() if 0 < rows[text] < FEWEST_ROWS]:
            warn(
                f"The causes of {self.name!r} include {listing(rare, 5)}, in under {FEWEST_ROWS} rows. Mend a typo, and list "
                "a value that means no event yet in `censored`."
            )
        return tuple(sorted(causes.values(), key=fold))

    def _is_censored(self, text: str) -> bool:
        return any(
            category_key(text) == category_key(own) or truth(text) is truth(own) is not None for own in self.censored
        )

    def qualifier_of(self, text: str | None) -> float:
        """Takes a time such as >300 for a censored one. Without `event`, all others are events."""
        if text and text[0] == "<":
            raise ValueError("its time is an upper bound. Give the time of the event, or leave it empty")
        if text and text[0] == ">" and text[1:] and self.qualifier_of(text[1:]) > 0:
            raise ValueError("it has an event, and its time is only a lower bound. Give the event's time, or no event")
        if text and (text[0] == ">" or self._is_censored(text)):
            return 0
        if text is None or fold(text) in MISSING:
            return math.nan if self.event else 1
        if not self.censored:
            if truth(text) is None:
                raise ValueError(
                    f"its event is {text!r}, which is neither yes nor no. Mend it, or name the value that means no "
                    "event yet in `censored`: each other value is then a cause"
                )
            return int(bool(truth(text)))
        keys = list(map(category_key, self.causes))
        if category_key(text) not in keys:
            raise ValueError(f"its event is {text!r}, and it knows {listing([*self.censored, *self.causes])}. Mend it")
        return 1 + keys.index(category_key(text))

    def check_labels(self, labels: np.ndarray) -> None:
        if labels.ndim > 1 and ((labels < 0).any() or (labels[:, 1] > len(self.cause_prefixes)).any()):
            raise PolytaskError(f"A label of {self.name!r} is a time from 0 up, and then 0 or the number of its cause.")

    def describe(self) -> str:
        causes = f"causes {listing(self.causes)}; " * (len(self.causes) > 1)
        return f"{causes}risks by {listing(f'{time:g}' for time in self.times)}"

    # Its layout

    @property
    def label_shape(self) -> tuple[int, ...]:
        return (2,)

    def has_label(self, labels: Tensor) -> Tensor:
        return ~labels.isnan().any(1)

    @property
    def cause_prefixes(self) -> list[str]:
        return [f".{cause}" for cause in self.causes] if len(self.causes) > 1 else [""]

    @property
    def ends(self) -> list[float]:
        if not self.times:
            raise PolytaskError(
                f'The survival task {self.name!r} needs the times to predict for: "times": [365, 1825].'
            )
        return sorted({*self.cuts, *self.times})

    @property
    def main_columns(self) -> list[str]:
        """Has a risk score and the chance by each time: of any cause, and then of each if there are several."""
        suffixes = ["", *map(by_column, self.times)]
        return [prefix + suffix for prefix in dict.fromkeys(["", *self.cause_prefixes]) for suffix in suffixes]

    @property
    def _layout(self) -> tuple[list[str], np.ndarray, list[int]]:
        return _layout(tuple(self.main_columns), tuple(self.cause_prefixes), tuple(self.ends))

    @property
    def width(self) -> int:
        return len(self._layout[0])

    def _logits(self, outputs: Tensor) -> Tensor:
        """Maps outputs [..., W, B] to [..., C, K, B]. The first outputs are 0, and make room for the sums."""
        causes, intervals = len(self.cause_prefixes), len(self.ends)
        return outputs[..., -causes * intervals :, :].unflatten(-2, (causes, intervals))

    def _outputs(self, logits: Tensor) -> Tensor:
        flat = logits.flatten(0, 1)
        return torch.cat([torch.zeros_like(flat[:1]).expand(self.width - flat.shape[0], -1), flat])

    # In a model

    def link(self, raw: Tensor) -> Tensor:
        """Adds a score for all causes, one for each, and a slow drift over the intervals. So odds start proportional."""
        drift = DRIFT * self._logits(raw).cumsum(1)
        scores = raw[:1] + raw[1 : 1 + len(self.causes)] if len(self.causes) > 1 else raw[:1]
        return self._outputs(scores[:, None] + drift - drift.mean(1, keepdim=True))

    def life_table(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each row's events [C, K, N], and how much it counts in each interval [K, N]."""
        (times, causes), ends = labels.unbind(1), labels.new_tensor(self.ends)[:, None]
        starts = torch.cat([torch.zeros_like(ends[:1]), ends[:-1]])
        is_reached = times > torch.cat([starts[:1] - 1, starts[1:]])
        seen = torch.where(times >= ends, 1, ((times - starts) / (ends - starts).clamp_min(TINY)).clamp_min(0))
        has_cause = causes == 1 + torch.arange(len(self.cause_prefixes), device=labels.device)[:, None]
        events = has_cause[:, None] & is_reached & (times <= ends)
        return events.to(labels.dtype), torch.where(causes > 0, is_reached.to(labels.dtype), seen)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        logits, (events, at_risk) = self._logits(outputs[0]), self.life_table(labels[0])
        return ((at_risk * _log_totals(logits)).sum(0) - (events * logits).sum((0, 1)))[None]

    def initial_bias(self, bias: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        events, at_risk = (cells.double() @ weights for cells in self.life_table(labels.float()))
        logits = ((events + PSEUDO_ROWS) / (at_risk - events.sum(0) + 1)).log()
        raw = self._outputs(logits.diff(prepend=logits[:, :1])[:, :, None] / DRIFT)[:, 0]
        first = int(len(self.causes) > 1)
        raw[first : first + len(logits)] = logits.mean(1)
        return raw.expand_as(bias)

    def _chances(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the chance of each cause in each interval [..., C, K, B], and of none by its end [..., 1, K, B]."""
        logits = self._logits(outputs)
        log_free = -_log_totals(logits).cumsum(-2).unsqueeze(-3)
        return (logits + log_free).exp(), log_free.exp()

    def _outputs_for_chances(self, chances: Tensor, free: Tensor) -> Tensor:
        return self._outputs(chances.clamp_min(TINY).log() - free.clamp_min(TINY).log())

    def activate(self, outputs: Tensor) -> Tensor:
        cumulative = self._chances(outputs)[0].cumsum(1).flatten(0, 1)
        return (cumulative.T @ outputs.new_tensor(self._layout[1].T)).T.clamp(max=1)

    def outputs_for(self, predictions: Tensor) -> Tensor:
        cumulative = predictions[self._layout[2]].unflatten(0, (len(self.cause_prefixes), -1))
        return self._outputs_for_chances(cumulative.diff(dim=1, prepend=0 * cumulative[:, :1]), 1 - cumulative.sum(0))

    def combine(self, outputs: Tensor, weights: Tensor, rule: Rule) -> Tensor:
        return self._outputs_for_chances(*((weights.unsqueeze(1) * part).sum(0) for part in self._chances(outputs)))

    # In metrics and tables

    @property
    def can_rank(self) -> bool:
        return False

    @property
    def all_metrics(self) -> Mapping[str, Metric]:
        by_cause = {f"concordance@{cause}": _concordance(number) for number, cause in enumerate(self.causes, 1)}
        by_time = {f"brier@{time:.10g}": _brier(time) for time in self.times}
        return self.metrics | (by_cause if len(by_cause) > 1 else {}) | by_time

    def counted(self, rows: Scored) -> dict[str, int]:
        return {"events": int(np.count_nonzero(rows.labels[:, 1]))}

    def exported(self, predictions: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.main_columns, predictions.unbind(1), strict=False))

    def stored_columns(self, predictions: np.ndarray, qualifiers: np.ndarray) -> dict[str, Any]:
        return dict(zip(self._layout[0], predictions.T, strict=True)) | {".event": qualifiers}


def _log_totals(logits: Tensor) -> Tensor:
    """Maps [..., C, K, B] to minus the log of the chance to get through each interval, [..., K, B]."""
    return torch.cat([torch.zeros_like(logits[..., :1, :, :]), logits], logits.ndim - 3).logsumexp(logits.ndim - 3)


@lru_cache(256)
def _layout(
    main: tuple[str, ...], prefixes: tuple[str, ...], ends: tuple[float, ...]
) -> tuple[list[str], np.ndarray, list[int]]:
    """Names all W predictions, gives each as a sum [W, C K] of the chances by each end, and finds those among them."""
    chances = [prefix + by_column(end) for prefix in prefixes for end in ends]
    sums = dict(zip(chances, np.eye(len(chances)), strict=True))
    for suffix in map(by_column, ends):
        sums[suffix] = np.sum([sums[prefix + suffix] for prefix in prefixes], 0)
    for prefix in ("", *prefixes):  # a risk score is the mean chance over all ends
        sums[prefix] = np.mean([sums[prefix + by_column(end)] for end in ends], 0)
    names = list(dict.fromkeys([*main, *chances]))
    return names, np.stack([sums[name] for name in names]), list(map(names.index, chances))
