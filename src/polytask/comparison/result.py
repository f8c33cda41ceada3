"""What `polytask.compare` returns."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from polytask.core.notebook import html_table
from polytask.report.comparison import MANY_TASKS, basis, by_task
from polytask.report.paper import as_csv, as_latex, explanation, paper_table


class Comparison(dict[str, Any]):
    """A dict with the content of `compare.json`, and the recommended model. A notebook shows it as a table.

    Attributes:
        model: The recommended model, of its best seed. If that is the baseline on loaders, it has `predict`, `evaluate`
            and `metrics`, and each task's own model in `by_task`.

    Example:
        ```python
        result = polytask.compare(frame, ["clicked", "spend"])
        print(result["answer"])
        result.model.predict(new_rows)
        ```
    """

    def __init__(self, result: Mapping[str, Any], model: Any) -> None:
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

    def to_csv(self) -> str:
        """Returns the text of `table.csv`: a row per model, with each metric's mean and deviation, Δm and the step time.

        Example:
            ```python
            Path("table.csv").write_text(result.to_csv())
            ```
        """
        return as_csv(self)

    def to_latex(self) -> str:
        """Returns the text of `table.tex`: the printed table as a `tabular`, for the package booktabs.

        Example:
            ```python
            print(result.to_latex())
            ```
        """
        return as_latex(self)

    def __repr__(self) -> str:
        return f"Comparison({self['answer']!r})"

    def _repr_html_(self) -> str:
        table, caption = paper_table(self, MANY_TASKS), f"{self['answer']} {basis(self)} {explanation(self)}"
        return html_table(caption, table.header, [list(map(str, row)) for row in table.rows])
