"""Chooses penalties by a walk over powers of ten, around values that suit the data's size."""

from collections.abc import Callable, Mapping

REACH = 3  # decades that the first scan covers on each side
LIMIT = 8  # decades that the walk may stray


def search(start: Mapping[str, float], loss: Callable[[dict[str, float]], float]) -> dict[str, float]:
    """Scans each penalty from strong to weak, which suits warm starts, then steps by half decades while that helps."""
    seen: dict[tuple[float, ...], float] = {}

    def values(point: tuple[float, ...]) -> dict[str, float]:
        return {name: float(f"{start[name] * 10**power:.3g}") for name, power in zip(start, point, strict=True)}

    def at(point: tuple[float, ...]) -> float:
        if point not in seen:
            seen[point] = loss(values(point))
        return seen[point]

    def moved(point: tuple[float, ...], axis: int, power: float) -> tuple[float, ...]:
        return (*point[:axis], min(max(power, -LIMIT), LIMIT), *point[axis + 1 :])

    best = (0.0,) * len(start)
    for axis in range(len(start)):
        losses: list[float] = []
        for power in range(REACH, -REACH - 1, -1):
            losses.append(at(moved(best, axis, power)))
            if losses[-1] > 1.002 * min(losses):  # past the valley, where solvers are also slowest
                break
        best = min(seen, key=seen.__getitem__)
    while True:
        around = [moved(best, axis, best[axis] + step) for axis in range(len(start)) for step in (0.5, -0.5)]
        better = min([best, *around], key=at)
        if not at(best) - at(better) > 1e-4 * abs(at(best)):  # rounding can make the loss of an exact fit negative
            return values(better)
        best = better
