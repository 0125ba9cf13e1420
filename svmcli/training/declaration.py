"""Loads a user's formulation, resolves its parameters and calls its functions. Errors name its file."""

import copy
import inspect
import math
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from svmcli.data.dataset import Dataset
from svmcli.errors import FormulationError, Message, Option, OptionError, SvmcliError
from svmcli.registry import PARAMETERS, Formulation, ParameterValue, get_parameter_key
from svmcli.utils.arrays import Floats, Indices, Matrix
from svmcli.utils.formatting import format_list, suggest_name
from svmcli.utils.linalg import to_dense

TASKS = ("classification", "regression")
# The arguments that training supplies by name. The first three arguments are positional.
SUPPLIED_ARGUMENTS = ("bias", "feature_names", "columns")
SIGNATURES = {"primal": "primal(phi, y, c, bias=True)", "dual": "dual(quadratic, y, c, bias=True)"}
REQUIRED = inspect.Parameter.empty
LOSS_PROBE_ROWS = 100

# `redirect_stdout` changes process-wide state, and the fits of a search may run in threads.
_user_code_lock = threading.RLock()


def load_formulation(source: str | os.PathLike[str] | ModuleType) -> Formulation:
    """Execute the file `source`, or take the module `source`, and validate what it defines."""
    if isinstance(source, str | os.PathLike):
        path = os.fspath(source)
        module = _execute_file(path)
    elif hasattr(source, "primal") or isinstance(source, ModuleType):
        module, path = source, getattr(source, "__file__", None) or getattr(source, "__name__", "formulation")
    else:
        raise OptionError(t"{Option('formulation')} must be a path or a module, not {source!r}.")
    task = getattr(module, "TASK", None)
    if not isinstance(task, str) or task not in TASKS:
        actual = "defines no TASK" if task is None else f"has TASK = {task!r}"
        raise FormulationError(f'{path} {actual}; set TASK = "classification" or TASK = "regression".')
    functions = {name: function for name in SIGNATURES if (function := getattr(module, name, None))}
    for name in {"primal", *functions}:
        if not callable(functions.get(name)) or _count_positional_arguments(functions[name]) < 3:
            raise FormulationError(f"{path} must define the function {SIGNATURES[name]}.")
    declaration = Declaration(path, functions)
    keys = tuple(map(get_parameter_key, declaration.defaults))
    return Formulation(Path(path).name, task, keys, declaration.uses_argument("bias"), declaration)  # type: ignore[arg-type]


def _count_positional_arguments(function: Callable[..., Any]) -> int:
    arguments = inspect.signature(function).parameters.values()
    return sum(
        argument.kind <= argument.POSITIONAL_OR_KEYWORD and argument.name not in SUPPLIED_ARGUMENTS
        for argument in arguments
    )


def _execute_file(path: str) -> ModuleType:
    """The module is not left in `sys.modules`, so it shadows nothing, and workers receive its functions."""
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise FormulationError(f"cannot read {path}: {error.strerror}.") from None
    module = ModuleType("svmcli_user_formulation")
    module.__file__ = path
    with _run_user_code(path):
        sys.modules[module.__name__] = module  # A dataclass looks up its module while it is defined.
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        finally:
            del sys.modules[module.__name__]
    return module


@contextmanager
def _run_user_code(path: str) -> Iterator[None]:
    """Send prints to stderr, and convert an exception to a message with its line in the file `path`."""
    try:
        with _user_code_lock, redirect_stdout(sys.stderr):
            yield
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        line_number = next((frame.lineno for frame in reversed(frames) if frame.filename == path), None)
        summary = traceback.TracebackException.from_exception(error)  # It adds "Did you mean".
        cause = " ".join("".join(summary.format_exception_only()).split())
        if isinstance(error, SyntaxError) and error.filename in (path, None):
            line_number, cause = error.lineno, f"{type(error).__name__}: {error.msg}"
        location = f"{path}, line {line_number}" if line_number else path
        raise FormulationError(f"{location}: {cause}") from error


@dataclass(frozen=True, eq=False)
class Declaration:
    path: str
    functions: Mapping[str, Callable[..., Any]]  # `primal`, and optionally `dual`.

    def __reduce__(self) -> tuple[Any, ...]:
        """The functions travel by value, so a worker needs no copy of the file."""
        import cloudpickle

        with _run_user_code(self.path):
            return _restore_declaration, (self.path, cloudpickle.dumps(self.functions))

    @cached_property
    def _keywords(self) -> dict[str, dict[str, Any]]:
        """Each function's keywords and defaults. `**kwargs` takes `bias` and the primal's keywords."""
        keywords: dict[str, dict[str, Any]] = {}
        for name, function in self.functions.items():
            keywords[name] = defaults = dict[str, Any]()
            for argument in list(inspect.signature(function).parameters.values())[3:]:
                if argument.kind == argument.VAR_KEYWORD:
                    keywords[name] = ({"bias": True} if name == "primal" else keywords["primal"]) | defaults
                elif argument.kind != argument.VAR_POSITIONAL:
                    defaults[argument.name] = argument.default
        return keywords

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The default of each parameter, or `REQUIRED`. The primal's default also applies to the dual."""
        defaults: dict[str, Any] = {}
        for keywords in self._keywords.values():
            for name, default in keywords.items():
                if name not in SUPPLIED_ARGUMENTS and defaults.get(name, REQUIRED) is REQUIRED:
                    defaults[name] = default
        return defaults

    def uses_argument(self, name: str) -> bool:
        return any(name in keywords for keywords in self._keywords.values())

    def make_error(self, cause: Message) -> FormulationError:
        return FormulationError(t"{self.path}: {cause}")

    def convert_parameter(self, name: str, value: object) -> tuple[str, ParameterValue]:
        """Return the key in `FitOptions.parameters`, and `value` with the type of the argument's default."""
        if name not in self.defaults:
            known = (
                f"Its parameters are {format_list(list(self.defaults))}." if self.defaults else "It has none."
            )
            raise OptionError(
                f"{self.path} has no parameter {name!r}.{suggest_name(name, list(self.defaults))} {known}"
            )
        default, value = self.defaults[name], _to_builtin(value)
        if isinstance(default, tuple | list) and isinstance(value, tuple | list):
            value = ",".join(map(str, value))
        if isinstance(value, str) and not isinstance(default, str | tuple | list):
            value = _parse_scalar(value)
        if isinstance(default, bool):
            expected, is_valid = "true or false", value in (True, False)
            value = bool(value) if is_valid else value
        elif isinstance(default, Real):
            expected, is_valid = "one number", isinstance(value, Real)
            value = float(value) if isinstance(value, int) and isinstance(default, float) else value
        else:
            expected, is_valid = "a number, a bool or a string", isinstance(value, Real | str)
        if not is_valid or (isinstance(value, float) and math.isnan(value)):
            raise OptionError(f"the parameter {name} of {self.path} must be {expected}, not {value!r}.")
        return get_parameter_key(name), value

    def resolve_parameters(
        self, given: Mapping[str, ParameterValue], target_std: float = 1.0
    ) -> dict[str, ParameterValue]:
        """Return, by key, each given value, else a scalar default of the declaration or of the registry."""
        values = {}
        for name, default in self.defaults.items():
            key = get_parameter_key(name)
            value = given.get(key, _to_builtin(default))
            if value is REQUIRED:
                if key not in PARAMETERS or not (compute_default := PARAMETERS[key].default):
                    raise OptionError(
                        t"the parameter {name} of {self.path} has no default; set it with {Option('param')}."
                    )
                value = compute_default(target_std)
            if isinstance(value, Real | str):
                values[key] = value
        return values

    def build_arguments(
        self, dataset: Dataset, rows: Indices, y: Floats, c: Floats, bias: bool
    ) -> dict[str, Any]:
        """Return the arguments, other than the parameters, for the `rows` of `dataset`."""
        arguments = {"y": y, "c": c, "bias": bias}
        if self.uses_argument("feature_names"):
            arguments["feature_names"] = list(dataset.schema.encoded_names)
        if self.uses_argument("columns"):
            assert dataset.columns is not None
            arguments["columns"] = dataset.columns.iloc[rows].reset_index(drop=True)
        return arguments

    def has_linear_loss(self, dataset: Dataset, x: Matrix, parameters: Mapping[str, ParameterValue]) -> bool:
        """Return whether the objective is piecewise linear at a fixed w; true if it cannot be declared."""
        import cvxpy as cp

        rows = np.arange(len(dataset.y))[:: len(dataset.y) // LOSS_PROBE_ROWS + 1]
        arguments = self.build_arguments(dataset, rows, dataset.y[rows], np.ones(len(rows)), True)
        with suppress(SvmcliError, AttributeError):
            primal = self.call_function(
                "primal", to_dense(x[rows]), self.resolve_parameters(parameters) | arguments
            )
            w = cp.Constant(np.ones(primal.w.shape))
            return bool(primal.problem.objective.expr.tree_copy({id(primal.w): w}).is_pwl())
        return True

    def call_function(self, name: str, first: Any, arguments: Mapping[str, Any]) -> Any:
        """Call `primal` or `dual`. `arguments` has y, c, `SUPPLIED_ARGUMENTS` and the parameters by key."""
        keywords = {keyword: self._build_keyword(keyword, arguments) for keyword in self._keywords[name]}
        try:
            with _run_user_code(self.path):
                return self.functions[name](first, arguments["y"].copy(), arguments["c"].copy(), **keywords)
        except FormulationError as error:
            argument = "columns" if isinstance(error.__cause__, KeyError) else "feature_names"
            if argument not in keywords or not (argument == "columns" or "not in list" in str(error)):
                raise
            names = format_list([str(item) for item in arguments[argument]])
            raise FormulationError(f"{error}. `{argument}` has {names}.") from error.__cause__

    def _build_keyword(self, keyword: str, arguments: Mapping[str, Any]) -> Any:
        """Mutable values are copies, so that the declaration cannot change the training data."""
        key, default = get_parameter_key(keyword), self.defaults.get(keyword)
        if key in arguments and isinstance(default, tuple | list):  # Options and models hold its text.
            return type(default)(
                _parse_scalar(item.strip()) for item in str(arguments[key]).split(",") if item
            )
        return copy.copy(arguments[key]) if key in arguments else default


def _restore_declaration(path: str, functions: bytes) -> Declaration:
    return Declaration(path, pickle.loads(functions))


def _to_builtin(value: Any) -> Any:
    """Convert a NumPy scalar."""
    return value.item() if getattr(value, "shape", None) == () else value


def _parse_scalar(text: str) -> ParameterValue:
    for convert in (int, float):
        with suppress(ValueError):
            return convert(text)
    return {"true": True, "false": False}.get(text.lower(), text)
