"""Turns Hydra's ranges, such as `interval(0, 1)`, into Optuna's distributions."""

from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Transformer
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from polytask.config.assignments import key_of
from polytask.core.errors import PolytaskError, first_line

Params = dict[str, Any]  # a value for each searched key


class SearchSpace:
    """Holds the ranges. The later override of a key counts, so the command line may replace a range or fix a value."""

    def __init__(self, overrides: Sequence[str]) -> None:
        self._overrides = {key_of(text): text for text in overrides}
        parsed = OverridesParser.create().parse_overrides(list(self._overrides.values()))
        self.distributions: dict[str, BaseDistribution] = {}
        for key, override in zip(self._overrides, parsed, strict=True):
            try:
                if override.is_sweep_override():
                    self.distributions[key] = _distribution(override)
            except ValueError as error:
                raise PolytaskError(f"Cannot search {key}: {first_line(error)}. Mend its range.") from None
        if not self.distributions:
            raise PolytaskError(
                "There is nothing to search. Give a range, such as 'optimizer.lr=interval(0.001,0.01)'."
            )

    def overrides_for(self, params: Params) -> list[str]:
        return [
            f"{text.partition('=')[0]}={params[key]}" if key in params else text
            for key, text in self._overrides.items()
        ]

    def params_in(self, texts: Mapping[str, Any]) -> Params | None:
        """Returns the values of an earlier job, or None if it lacks one or one is outside today's range."""
        params = {key: _value(str(texts.get(key)), allowed) for key, allowed in self.distributions.items()}
        return None if None in params.values() else params


def _distribution(override: Override) -> BaseDistribution:
    """Converts one range. Unlike in a plain sweep, `range(1, 3)` includes its end."""
    given: Any = override.value()
    if override.is_interval_sweep():
        is_whole = isinstance(given.start, int) and isinstance(given.end, int)
        kind: Any = IntDistribution if is_whole else FloatDistribution
        return kind(given.start, given.end, log="log" in given.tags)
    if override.is_range_sweep() and not given.shuffle:
        if all(isinstance(number, int) for number in (given.start, given.stop, given.step)):
            return IntDistribution(given.start, given.stop, step=given.step)
        return FloatDistribution(float(given.start), float(given.stop), step=float(given.step))
    choices: list[Any] = list(override.sweep_iterator(Transformer.encode))
    return CategoricalDistribution(choices)


def _value(text: str, allowed: Any) -> Any:
    if isinstance(allowed, CategoricalDistribution):
        return next((choice for choice in allowed.choices if str(choice) == text), None)
    try:
        number = int(text) if isinstance(allowed, IntDistribution) else float(text)
    except ValueError:
        return None
    steps = (number - allowed.low) / allowed.step if allowed.step else 0
    return number if allowed.low <= number <= allowed.high and abs(steps - round(steps)) < 1e-8 else None
