"""Defines the `data.` settings of a table."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from polytask.columns.base import ROLES
from polytask.core.errors import suggest
from polytask.core.rules import Rules
from polytask.core.settings import Count, Location, Names, Natural, Rate, Record, Sizes, Strength, as_list
from polytask.pretrained.settings import Backbones
from polytask.tasks.base import kind_named, settings_of_kind

Paths = Annotated[tuple[Location, ...], BeforeValidator(as_list)]
Decimal = Literal[".", ","]
SplitBy = Literal["random", "group", "time", "scaffold"]
DateOrder = Literal["dmy", "mdy"]
Missing = dict[str, Names] | Names | None  # values that stand for a missing one: by column, or in all
LONGEST_SEQUENCE = 1000
TRAIN, VAL, TEST, UNLABELLED, TARGET = range(5)  # the parts of a split
UNUSED = -1  # the part of a row in a gap, outside a fold, or of no task


class ReadOptions(Record):
    """Says how to read a file, where the file alone does not settle it."""

    encoding: str = "utf-8"
    decimal: Decimal | None = None
    date_order: DateOrder | None = None
    sheet: str | None = None
    csv: dict[str, Any] = Field(default_factory=dict)
    missing: Annotated[Missing, Field(union_mode="left_to_right")] = None


class TaskSpec(Record):
    """Holds an entry of `data.tasks`. Any other key is a setting of its `kind`, and ends in `model_extra`."""

    model_config = ConfigDict(extra="allow")

    name: str = Field(min_length=1)
    label: str  # a column or SQL
    kind: Annotated[str, AfterValidator(lambda name: kind_named(name) and name)] | None = None
    positive: Annotated[str | None, BeforeValidator(lambda v: str(v) if isinstance(v, bool) else v)] = None
    where: str | None = None
    given: str | None = None
    weight: str | None = None
    class_weight: dict[str, Strength] | Literal["balanced"] | None = None
    path: Paths = ()
    separator: Annotated[str, Field(min_length=1)] | None = None  # between the items of a label that holds sets
    item: str | None = None  # of such a label: the one that this task is for

    @property
    def event(self) -> str | None:
        """Gives the column, or the SQL, of the labels' qualifiers, if its kind has that setting."""
        return (self.model_extra or {}).get("event")

    @property
    def label_sources(self) -> list[str]:
        """Lists the columns, or the SQL, that its labels are made of."""
        return [self.label, *filter(None, [self.event])]

    @classmethod
    def known_keys(cls, values: Mapping[str, Any]) -> list[str]:
        return [*cls.model_fields, *settings_of_kind(values.get("kind"))]

    @model_validator(mode="before")
    @classmethod
    def _name_and_label_stand_in_for_each_other(cls, values: Any) -> Any:
        if isinstance(values, str | int):
            values = {"name": values}
        if isinstance(values, dict) and (either := values.get("name", values.get("label"))) is not None:
            return {"name": either, "label": either, **values}
        return values


class Fold(Record):
    """Holds `data.split.fold`, which `folds=K` sets for each of its runs."""

    count: Annotated[int, Field(ge=2)]
    number: Natural = 0  # from 1. With 0, the rows of all folds are the training rows
    member: bool = False  # under a time split: not a forward fold, but a member of the saved model

    @model_validator(mode="after")
    def _exists(self) -> Self:
        if self.number > self.count:
            raise ValueError(f"There is no fold {self.number} of {self.count}. Remove data.split.fold, and set folds.")
        return self


class SplitSpec(Record):
    by: SplitBy = "random"
    column: str | None = None
    seed: Natural = 0
    val: Rate | None = None
    test: Rate | None = None
    val_from: Literal["train", "test"] = "train"
    val_start: str | None = None
    test_start: str | None = None
    gap: str | None = None
    fold: Fold | None = None

    @property
    def by_cluster(self) -> bool:
        return self.by not in ("random", "time")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.by != "random" and self.column is None:
            raise ValueError(f"data.split.by={self.by} needs data.split.column: name the column to split on.")
        if self.by == "random" and self.column is not None:
            raise ValueError("data.split.column does nothing in a random split. Set data.split.by=group or time.")
        if self.val_from == "train" and (self.val or 0) + (self.test or 0) >= 1:
            raise ValueError("data.split.val and data.split.test leave no rows to train on. Lower them.")
        for key in ("val_start", "test_start", "gap"):
            if self.by != "time" and getattr(self, key) is not None:
                raise ValueError(f"data.split.{key} needs a time split. Set data.split.by=time and data.split.column.")
        for part in ("val", "test"):
            if getattr(self, part) is not None and getattr(self, f"{part}_start") is not None:
                raise ValueError(f"data.split.{part} and data.split.{part}_start both say where to cut. Keep one.")
        return self


class JoinSpec(Record):
    """Holds an entry of `data.join`."""

    path: Paths = ()  # empty where a frame is given
    key: str


class SequenceSpec(Record):
    """Holds an entry of `data.sequences`."""

    column: str
    like: str
    length: Annotated[int, Field(ge=1, le=LONGEST_SEQUENCE)] = 50
    pooling: Literal["attention", "mean"] = "attention"

    @model_validator(mode="before")
    @classmethod
    def _is_more_than_a_name(cls, values: Any) -> Any:
        if isinstance(values, str):
            raise ValueError(f"Say whose values a sequence holds: data.sequences=[{{column: {values}, like: item}}].")
        return values


class TableSpec(ReadOptions):
    path: Paths = ()
    val_path: Paths = ()
    test_path: Paths = ()
    unlabelled_path: Paths = ()
    target_path: Paths = ()
    join: Annotated[tuple[JoinSpec, ...], BeforeValidator(as_list)] = ()
    targets: Names = ()
    tasks: Annotated[tuple[TaskSpec, ...], BeforeValidator(as_list)] = ()
    known: Names = ()
    task_column: str | None = None
    group: str | None = None
    top_k: Count = 10
    drop: Names = ()
    categorical: Names = ()
    numeric: Names = ()
    dates: Names = ()
    lists: Names = ()
    sequences: Annotated[tuple[SequenceSpec, ...], BeforeValidator(as_list)] = ()
    bias: Names = ()
    vectors: Names = ()
    text: Names = ()
    image_columns: Names = ()
    molecules: Names = ()
    backbones: Backbones | None = None  # a copy of `encoder.text` and `encoder.image`, where they are set
    roles: dict[str, Annotated[str, AfterValidator(lambda name: ROLES[name] and name)]] | None = None
    verbatim: Names = ()
    image: Annotated[Sizes, Field(max_length=3)] = ()
    split: SplitSpec = SplitSpec()
    min_count: Count | None = None
    max_categories: Natural = 1_000_000
    hash_buckets: Natural = 250_000
    streaming: bool | None = None
    cache_dir: Location | None = None
    batch_size: Count | None = None
    unknown_rate: Rate = 0.01
    rules: Rules = Rules()  # no user sets them: a run that has begun keeps its own

    @property
    def all_tasks(self) -> tuple[TaskSpec, ...]:
        """Returns the tasks of both `targets`, which is the short form, and `tasks`."""
        return (*(TaskSpec(name=name, label=name) for name in self.targets), *self.tasks)

    def columns_under(self, key: str) -> list[str]:
        """Returns the columns that a role's key lists, by their names or as entries with settings."""
        return [getattr(entry, "column", entry) for entry in getattr(self, key)]

    @model_validator(mode="before")
    @classmethod
    def _scaffolds_are_the_molecules(cls, values: Any) -> Any:
        split = values.get("split") if isinstance(values, Mapping) else None
        if not isinstance(split, Mapping) or split.get("by") != "scaffold" or split.get("column"):
            return values
        if not (molecules := as_list(values.get("molecules"))):
            raise ValueError("data.split.by=scaffold needs molecules. Name their column: data.molecules=[smiles].")
        return {**values, "split": {**split, "column": molecules[0]}}

    @model_validator(mode="after")
    def _has_two_sides(self) -> Self:
        if len(self.image) == 1:
            raise ValueError("data.image is [height,width] or [height,width,channels]. Give both sides.")
        return self

    @model_validator(mode="after")
    def _funnels_are_chains(self) -> Self:
        refuse_collisions(task.name for task in self.all_tasks)
        parents = {task.name: task.given for task in self.all_tasks}
        for name, parent in parents.items():
            if parent is not None and parent not in parents:
                raise ValueError(f"Unknown task {parent!r} in `given` of {name!r}. {suggest(parent, parents)}")
        for name, parent in parents.items():
            for _ in parents:
                parent = parent and parents[parent]
            if parent is not None:
                raise ValueError(f"The funnel of {name!r} runs in a circle. Remove `given` from its first step.")
        return self


def refuse_collisions(names: Iterable[str]) -> None:
    """Raises if two outputs have one name, since the names become the columns of a file."""
    seen = {"_row"}
    for name in names:
        if name in seen:
            raise ValueError(
                f"Two outputs called {name!r} would collide. Rename a task: data.tasks=[{{name: other, label: column}}]."
            )
        seen.add(name)
