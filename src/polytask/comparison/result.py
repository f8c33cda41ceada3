"""What `polytask.compare` returns."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from polytask.core.notebook import html_table
from polytask.predictor import Predictor
from polytask.report.comparison import basis, by_task, gain_lines


class Comparison(dict[str, Any]):
    """A dict with the content of `compare.json`, and the recommended model. A notebook shows it as a table.

    Attributes:
        model: The recommended model, of its best seed.

    Example:
        ```python
        result = polytask.compare(frame, ["clicked", "spend"])
        print(result["answer"])
        result.model.predict(new_rows)
        ```
    """

    def __init__(self, result: Mapping[str, Any], model: Predictor) -> None:
        super().__init__(result)
        self.model = model

    def to_frame(self) -> pd.DataFrame:
        """Returns a pandas frame with a row per task and model: `metric`, `mean`, `gain`, `low`, `high` and `verdict`.

        Example:
            ```python
            result.to_frame().query("verdict == 'helps'")
            ```
        """
        rows = []
        for task, by_model in by_task(self).items():
            for name, scores in by_model.items():
                low, high = scores["ci"] or (None, None)
                names = {"task": task, "model": name, "baseline": self["models"][name]["baseline"]}
                figures = {key: scores[key] for key in ("metric", "mean", "gain")}
                rows.append(names | figures | {"low": low, "high": high, "verdict": scores["verdict"]})
        return pd.DataFrame(rows)

    def __repr__(self) -> str:
        return f"Comparison({self['answer']!r})"

    def _repr_html_(self) -> str:
        lines = gain_lines(self)
        return html_table(f"{self['answer']} {basis(self)}", lines.header, [list(map(str, row)) for row in lines.rows])
