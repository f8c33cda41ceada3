"""Writes an export's `*_prepare.py` from the source of `Preparer`, of a model's encoders, and of all that they name.

It is put together from the code that `predict` runs, so the two cannot disagree.
"""

import ast
import importlib
import inspect
import symtable
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from polytask.columns.base import input_owners, role_named
from polytask.core.errors import PolytaskError
from polytask.core.features import Feature
from polytask.core.text import category_key
from polytask.predictor.preparer import Preparer
from polytask.pretrained.feeding import Feeder

DATA = (dict, list, tuple, set, frozenset, str, bytes, int, float, np.ndarray)
HEADER = '''"""Prepare raw rows for an exported polytask model. Needs only Python and {packages}.

    spec = json.loads(Path("model_inputs.json").read_text("utf-8"))
    feed = Preparer(spec)([{{"age": 41, "city": "Oslo", "signup": "2024-01-31"}}])
    outputs = onnxruntime.InferenceSession("model.onnx").run(None, feed)

Numbers must be numbers (or plain text such as "12.5") and dates ISO text or date objects; None is missing.
{cells}"""
'''


def preparing_script(features: Sequence[Feature], feeders: Mapping[str, type[Feeder]] | None = None) -> str:
    """Returns the script for the features that need no backbone, and for each backbone's feeder, by its input."""
    feeders = feeders or {}
    owners, script = input_owners(), Script()
    script.add(category_key)
    script.add(Preparer)
    splits = {feature.role: role_named(feature.role).split for feature in features}
    encoders = {feature.input: owners[feature.input].encoder for feature in features}
    entries = [f"SPLITS[{role!r}] = {script.add(split)}" for role, split in splits.items()]
    entries += [f"ENCODERS[{name!r}] = {script.add(encoder)}" for name, encoder in encoders.items()]
    entries += [f"FEEDERS[{name!r}] = {script.add(feeder)}" for name, feeder in feeders.items()]
    used = dict.fromkeys(feeders.values())
    needed = [*(feeder.package for feeder in used), *filter(None, (role_named(role).package for role in splits))]
    packages = ", ".join(["NumPy", *needed])
    header = HEADER.format(
        packages=f"these packages: {packages}" if needed else packages, cells="".join(feeder.help for feeder in used)
    )
    return "\n\n\n".join([header + "\n" + script.checked_source(), "\n".join(entries)]) + "\n"


class Script:
    """Collects top-level definitions from several modules, each after those that it names."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        self._objects: dict[str, Any] = {}  # by the name that each has in the script

    def add(self, definition: Any) -> str:
        """Gives the function's or class's name."""
        if not definition.__qualname__.isidentifier():
            raise PolytaskError(f"Cannot export {definition.__qualname__}: define it at the top level of its module.")
        self._add(definition.__module__, definition.__name__)
        return str(definition.__name__)

    def checked_source(self) -> str:
        """Returns the source, after checking that no constant was filled or replaced after its definition."""
        source = "\n\n\n".join(["\n".join(sorted(self.imports)), *self.definitions])
        copies: dict[str, Any] = {"__name__": __name__}
        exec(source, copies)  # code that is imported already
        for name, original in self._objects.items():
            if name not in copies or (isinstance(original, DATA) and not _equal(copies[name], original)):
                raise PolytaskError(f"Cannot export {name}: define it in one statement at the top level of its module.")
        return source

    def _add(self, module_name: str, name: str) -> None:
        module = importlib.import_module(module_name)
        if name not in vars(module) or name.startswith("__"):  # a built-in
            return
        if name in self._objects:
            if self._objects[name] is not vars(module)[name]:
                raise PolytaskError(f"Cannot export {module_name}.{name}: the script has another {name}. Rename it.")
            return
        self._objects[name] = vars(module)[name]
        self._copy(module, name)

    def _copy(self, module: Any, name: str) -> None:
        try:
            source = inspect.getsource(module)
        except (OSError, TypeError):
            raise PolytaskError(f"Cannot export {name}: it has no source file. Define it in a module.") from None
        statement = next((node for node in ast.parse(source).body if name in _names_bound_by(node)), None)
        if isinstance(statement, ast.Import | ast.ImportFrom):
            self._copy_import(module, statement, name)
        elif statement is not None:
            first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
            text = "\n".join(source.split("\n")[first - 1 : statement.end_lineno])
            for used in sorted(set(_globals_in(symtable.symtable(text, name, "exec")))):
                self._add(module.__name__, used)
            self.definitions.append(text)

    def _copy_import(self, module: Any, statement: ast.Import | ast.ImportFrom, name: str) -> None:
        alias = next(imported for imported in statement.names if _bound_name(imported) == name)
        is_from = isinstance(statement, ast.ImportFrom)
        origin = "." * getattr(statement, "level", 0) + (getattr(statement, "module", None) or "") or alias.name
        package = origin.partition(".")[0]
        if package == "numpy" or package in sys.stdlib_module_names:
            self.imports.add(f"from {origin} " * is_from + f"import {ast.unparse(alias)}")
        elif is_from and not alias.asname and package in ("", "polytask", module.__name__.partition(".")[0]):
            self._copy(importlib.import_module(origin, module.__package__), name)
        else:
            raise PolytaskError(
                f"Cannot export {module.__name__}, whose encoding uses {name} from {origin}. "
                "A role's `split` and `encoder` may use only NumPy and the standard library."
            )


def _equal(first: Any, second: Any) -> bool:
    try:
        np.testing.assert_equal(first, second)
    except AssertionError:
        return False
    return True


def _bound_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _names_bound_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return list(map(_bound_name, statement.names))
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    stored = (node for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    return [node.id for node in stored] if isinstance(statement, ast.Assign | ast.AnnAssign) else []


def _globals_in(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global() and symbol.is_referenced())
    for inner in scope.get_children():
        yield from _globals_in(inner)
