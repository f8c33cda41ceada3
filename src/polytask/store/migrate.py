"""Turns a stored file of any released format into today's, as data. No other file knows old formats.

An old model or run behaves as it did because its settings say so: the `Rules` that came after it are switched off, and
each setting that it lacks gets the value that stood in its place then.

To change a default or a file's keys: raise the file's number in `FORMATS`, say here what older files get, and add a
fixture of the released format to tests/stored/.
"""

from collections.abc import Callable, Iterator
from typing import Any

Content = dict[str, Any]

FORMATS = {
    "model.json": 3,
    "run.json": 3,
    "plan.json": 3,
    "dataset.json": 3,
    "last.ckpt": 2,
    "export": 2,
    "metrics.json": 1,
    "result.json": 1,
    "learned.json": 1,
    "compare.json": 1,
    "wandb.json": 1,
    "clock.json": 1,
    "outputs.safetensors": 1,
    "job": 2,
}

# The fields of `Rules` that each format brought.
RULES_SINCE = {
    2: (
        *("reads_as_trained", "keeps_types", "keeps_spellings", "keeps_label_types", "clips_far_values"),
        *("weighs_held_out_rows", "fingerprints_scales"),
    ),
    3: (
        *("whole_headers", "object_fields", "lone_cells_left_out", "signs_are_classes", "labels_typed_once"),
        *("dates_in_words", "numbers_among_text", "keeps_far_values", "keeps_case", "keeps_long_lists", "keeps_ranks"),
        *("where_is_no_input", "reads_backbones_whole", "fingerprints_backbone_cells", "copies_stay_together"),
        *("late_tasks_train", "scales_follow_weights", "tasks_scale_apart", "monitor_weighs_tasks", "calibrates"),
        *("ranks_negatives", "members_take_defaults", "reads_bounds", "splits_sets", "members_suit_small_tables"),
    ),
}

# What a run did before it had these settings.
SETTINGS_BEFORE: Content = {
    "calibrate": False,
    "folds": 0,
    "init": None,
    "combine": None,
    "scheduler": {"name": "none"},
    "callbacks": {},
    "compile": False,
}
NETWORK_BEFORE: Content = {"activation": "relu", "members": 1, "routing": False}
TABULAR_ENCODER_BEFORE: Content = {"smooth": False, "frequencies": None}
FOREST_FLOOR_BEFORE = 1e-4


def migrated(kind: str, number: int, content: Content) -> Content:
    """Changes the content of a file whose format is `number`."""
    if number < FORMATS[kind] and kind in MIGRATIONS:
        MIGRATIONS[kind](content)
    return content


def rules_of(number: int) -> dict[str, bool]:
    """Returns the rules that a format lacked, switched off."""
    return {rule: False for since, rules in RULES_SINCE.items() if since > number for rule in rules}


def _model(model: Content) -> None:
    """Migrates a model. Its conventions have their own format, which is the source's if it trained on from another."""
    conventions = model["transform"].setdefault("conventions", {})
    conventions["rules"] = rules_of(conventions.pop("format", 1))
    for module in _mappings_in(model["module"]):
        if isinstance(module.get("model"), dict) and isinstance(module.get("encoder"), dict):
            _network(module)
        if module.get("name") in ("forest", "shared_forest"):
            module["floors"] = [FOREST_FLOOR_BEFORE] * len(model["schema"]["targets"])


def _mappings_in(value: Any) -> Iterator[Content]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        yield from _mappings_in(inner)


def _run(run: Content) -> None:
    _settings(run["settings"], _format_of_data(run["fingerprint"]))


def _plan(plan: Content) -> None:
    number = _format_of_data(plan["fingerprint"])
    for settings in plan["models"].values():
        _settings(settings, number)


def _format_of_data(fingerprint: Content | None) -> int:
    """Takes the data's format out of the fingerprint. A run of format 1 kept that when format 2 resumed it."""
    return int(fingerprint.pop("format", 1)) if fingerprint else 2


def _settings(settings: Content, number: int) -> None:
    for key, value in SETTINGS_BEFORE.items():
        settings.setdefault(key, value)
    settings.setdefault("data", {})["rules"] = rules_of(number)
    _network(settings)


def _network(settings: Content) -> None:
    """Fills the `model` and the `encoder` of a run or a module. A model is a network if it has a `tower`."""
    if "tower" in settings.get("model", {}):
        settings["model"] = NETWORK_BEFORE | settings["model"]
    if settings.get("encoder", {}).get("name") == "tabular":
        settings["encoder"] = TABULAR_ENCODER_BEFORE | settings["encoder"]


def _job(job: Content) -> None:
    """Says that the job's key was made from unknown defaults."""
    job["defaults"] = None


def migrate_checkpoint(ours: Content) -> Content:
    """Fills our entry of a checkpoint. An optimiser once had a user's backbone in one `param_group` with the rest."""
    return {"source": {"backbone_apart": False}} | ours


def migrate_weights(state: Content, prefix: str, parameters: set[str]) -> None:
    """Changes the state dict of a `MultiTaskModule`, which a user's own Trainer saves without a format.

    It once had the trained weights under `network.`, and a whole second network under `average.`.
    """
    for key in [key for key in state if key.startswith(f"{prefix}average.")]:
        name, average = key.removeprefix(f"{prefix}average."), state.pop(key)
        if name in parameters:
            state[f"{prefix}trained.{name}"] = state[f"{prefix}network.{name}"]
            state[f"{prefix}network.{name}"] = average


MIGRATIONS: dict[str, Callable[[Content], None]] = {
    "model.json": _model,
    "run.json": _run,
    "plan.json": _plan,
    "job": _job,
}
