from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from pydantic import Field

from polytask.core.settings import Count, Natural
from polytask.tables.catalogue import DATASETS


@DATASETS.register("sinusoid")
def sinusoid(
    *, task_count: Count = 500, task_rows: Annotated[int, Field(ge=3, le=10_000)] = 40, seed: Natural = 0
) -> dict[str, Any]:
    """Draws y = A sin(x - phase), with A in [0.1, 5], phase in [0, pi] and x in [-5, 5], as Finn et al. (2017) do."""
    rng = np.random.default_rng(seed)
    task = np.arange(task_count).repeat(task_rows)
    amplitude = rng.uniform(0.1, 5, task_count)
    phase = rng.uniform(0, np.pi, task_count)
    x = rng.uniform(-5, 5, len(task))
    return {"path": pa.table({"task": task + 1, "x": x, "y": amplitude[task] * np.sin(x - phase[task])})}
