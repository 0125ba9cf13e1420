"""The parameter grid: the values that the user lists, and default ranges around the values of a plain fit."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Self

import numpy as np

from svmcli.errors import LimitError, Option, OptionError
from svmcli.options import FitOptions, SearchOptions
from svmcli.registry import KERNEL_PARAMETER_NAMES, PARAMETERS, ParameterValue, Task, get_parameter_spec
from svmcli.training.context import TrainingContext
from svmcli.training.qp import compute_max_feasible_nu
from svmcli.utils.arrays import Floats

# By name in `CHOICE_NAMES`, in `registry.PARAMETERS` or in a formulation.
type ParameterSet = dict[str, ParameterValue]
type Axis = tuple[ParameterValue, ...]

CHOICE_NAMES = ("kernel", "loss")
MAX_CANDIDATE_COUNT = 10_000
MAX_EXTENSION_COUNT = 3  # Of a search, and so of each end of a default axis.
# Fractions of the largest feasible nu, with `MAX_EXTENSION_COUNT` beyond each end of the default axis.
NU_FRACTIONS = np.array([0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 0.9, 0.95, 0.98])


@dataclass(frozen=True)
class Grid:
    """The candidates of one kernel and one loss."""

    choices: dict[str, str]  # The kernel and the loss, if the search lists them.
    axes: dict[str, Axis]  # Each is sorted from the simplest machine to the most flexible.
    extended_axes: dict[str, Axis] = field(default_factory=dict)  # The default axes, with all extensions.

    @classmethod
    def from_context(
        cls, context: TrainingContext, choices: dict[str, str], values: Mapping[str, Axis]
    ) -> Self:
        """`values` overrides the default axes. In `context`, every tunable parameter has its default."""
        listed = {*values, *context.options.parameters}
        extended_axes = {
            name: _sort_axis(name, axis)
            for name, axis in _compute_extended_axes(context).items()
            if name not in listed and not (name == "C" and "lam" in listed)
        }
        merged = {
            name: axis[MAX_EXTENSION_COUNT:-MAX_EXTENSION_COUNT] for name, axis in extended_axes.items()
        }
        merged |= {name: _sort_axis(name, axis) for name, axis in values.items()}
        axes = {name: merged[name] for name in (*PARAMETERS, *merged) if name in merged}
        return cls(choices, axes, extended_axes)

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes.values()))

    @property
    def candidates(self) -> list[ParameterSet]:
        rows = itertools.product(*self.axes.values())
        return [self.choices | dict(zip(self.axes, row, strict=True)) for row in rows]

    @property
    def paths(self) -> list[list[ParameterSet]]:
        """The candidates, grouped along the first axis unless it changes the kernel matrix."""
        first_name, candidates = next(iter(self.axes), None), self.candidates
        length = (
            1 if first_name is None or first_name in KERNEL_PARAMETER_NAMES else len(self.axes[first_name])
        )
        path_count = self.size // length
        return [candidates[start::path_count] for start in range(path_count)]

    def has_candidate(self, parameters: ParameterSet) -> bool:
        return all(parameters[name] == choice for name, choice in self.choices.items())

    def extend_axes(self, end_values: ParameterSet) -> Self:
        """Add a value beyond each of `end_values` that is on a default axis."""
        axes = dict(self.axes)
        for name in end_values.keys() & self.extended_axes.keys():
            extended = self.extended_axes[name]
            start, stop = extended.index(axes[name][0]), extended.index(axes[name][-1]) + 1
            is_first = end_values[name] == axes[name][0]
            axes[name] = extended[max(start - 1, 0) : stop] if is_first else extended[start : stop + 1]
        return replace(self, axes=axes)


def apply_parameters(options: FitOptions, parameters: ParameterSet) -> FitOptions:
    kernel = parameters.get("kernel", options.kernel)
    return replace(
        options,
        kernel=kernel,
        loss=parameters.get("loss", options.loss),
        rank=None if parameters.get("kernel") == "linear" else options.rank,  # It needs no approximation.
        parameters={**options.parameters, **{k: v for k, v in parameters.items() if k not in CHOICE_NAMES}},
    )


def list_choices(search: SearchOptions) -> list[dict[str, str]]:
    """Return each combination of the listed kernels and losses."""
    lists = {
        name: axis for name, axis in zip(CHOICE_NAMES, (search.kernels, search.losses), strict=True) if axis
    }
    if len(set(search.kernels)) > 1 and "precomputed" in search.kernels:
        raise OptionError(t"{Option('kernel', 'precomputed')} needs its own file, so it cannot be in a list.")
    rows = itertools.product(*map(dict.fromkeys, lists.values()))
    return [dict(zip(lists, row, strict=True)) for row in rows]


def distribute_values(
    variants: Sequence[FitOptions], values: Mapping[str, Axis], task: Task
) -> list[dict[str, Axis]]:
    """Return the lists that apply to each of `variants`. A list that applies to none is an error."""
    distributed = []
    for options in variants:
        names = {*options.kernel_spec.parameter_names, *options.get_machine_spec(task).parameter_names}
        names |= {"lam"} if "C" in names else set()
        distributed.append({name: axis for name, axis in values.items() if name in names})
    for name in values.keys() - set().union(*distributed):
        variants[0].with_parameters(**{name: values[name][0]}).get_machine_spec(task)  # Raises the error.
    return distributed


def check_grids(grids: Sequence[Grid], options: FitOptions, task: Task) -> None:
    if (size := sum(grid.size for grid in grids)) > MAX_CANDIDATE_COUNT:
        raise LimitError(f"the grid has {size:,} candidates; the limit is {MAX_CANDIDATE_COUNT:,}.")
    for grid in grids:
        for parameters in grid.candidates:
            apply_parameters(options, parameters).get_machine_spec(task)


def is_numeric_axis(axis: Iterable[ParameterValue]) -> bool:
    return all(isinstance(value, Real) and not isinstance(value, bool) for value in axis)


def _sort_axis(name: str, values: Iterable[ParameterValue]) -> Axis:
    """Remove duplicates. An axis that is not numeric keeps its order."""
    axis = tuple(dict.fromkeys(values))
    return (
        tuple(sorted(axis, reverse=get_parameter_spec(name).regularizes)) if is_numeric_axis(axis) else axis
    )


def _compute_extended_axes(context: TrainingContext) -> dict[str, list[float]]:
    spec, kernel, axes = context.spec, context.kernel, {}

    def list_exponents(first: int, last: int) -> Floats:
        return np.arange(first - MAX_EXTENSION_COUNT, last + MAX_EXTENSION_COUNT + 1.0)

    if "C" in spec.parameter_names:
        min_exponent = -3 if kernel.name == "linear" else -1
        # A spline kernel is as small as the cube of the row spacing, so it needs a far larger C.
        max_exponent = 2 if not spec.has_operator else 3 if kernel.gamma or kernel.name == "linear" else 5
        axes["C"] = context.default_cost * 10.0 ** list_exponents(min_exponent, max_exponent)
    elif spec.has_variable_margin:
        axes["nu"] = compute_max_feasible_nu(context) * NU_FRACTIONS
    if kernel.gamma:
        axes["gamma"] = kernel.gamma * 4.0 ** list_exponents(-2, 2 if kernel.spec.is_radial else 0)
    # Two significant digits, so that the best value is easy to pass to `fit`.
    return {name: [float(f"{value:.2g}") for value in axis] for name, axis in axes.items()}
