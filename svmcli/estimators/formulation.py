"""The arguments `formulation` and `formulation_params`, which replace the loss by a user's declaration."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

from svmcli.data.dataset import Dataset
from svmcli.errors import OptionError
from svmcli.estimators.base import KernelMachine
from svmcli.options import FitOptions
from svmcli.registry import Formulation
from svmcli.training.declaration import load_formulation

_NESTED_PREFIX = "formulation_params__"


@dataclass(kw_only=True, eq=False, repr=False)
class FormulationMixin(KernelMachine):
    formulation: str | os.PathLike[str] | ModuleType | Formulation | None = None
    formulation_params: Mapping[str, Any] | None = None

    def set_params(self, **params: Any) -> Self:
        """`formulation_params__NAME` sets one entry, so that a grid can vary it."""
        keys = [key for key in params if key.startswith(_NESTED_PREFIX)]
        if entries := {key.removeprefix(_NESTED_PREFIX): params.pop(key) for key in keys}:
            current = params.get("formulation_params", self.formulation_params)
            params["formulation_params"] = {**(current or {}), **entries}
        return super().set_params(**params)

    def __sklearn_clone__(self) -> Self:
        """A module cannot be copied, so clones share it."""
        template = object.__new__(type(self))
        template.__dict__ = vars(self) | {"formulation": None}
        return KernelMachine.__sklearn_clone__(template).set_params(formulation=self.formulation)

    def __getstate__(self) -> dict[str, Any]:
        """A module cannot be pickled, but its declaration can."""
        state = super().__getstate__()
        if isinstance(self.formulation, ModuleType):
            state["formulation"] = self._load_formulation()
        return state

    def _load_formulation(self) -> Formulation | None:
        if not isinstance(self.formulation, Formulation):
            return None if self.formulation is None else load_formulation(self.formulation)
        if self.formulation.declaration is None:
            raise OptionError(
                f"a model file does not hold the code of {self.formulation.name}. "
                "To fit again, set formulation to its path or module."
            )
        return self.formulation

    def _build_options(self, dataset: Dataset, labels: list[Any], **overrides: Any) -> FitOptions:
        if not (formulation := overrides["formulation"]):
            return super()._build_options(dataset, labels, **overrides)
        if formulation.task != self.task:
            raise OptionError(
                f"{formulation.name} has TASK = {formulation.task!r}, but this estimator needs {self.task!r}."
            )
        if not isinstance(values := self.formulation_params or {}, Mapping):
            raise OptionError(f"formulation_params must be a dictionary, not {values!r}.")
        loss = None if self.loss == type(self).loss else self.loss
        options = super()._build_options(dataset, labels, loss=loss, **overrides)
        return options.with_parameters(
            **dict(formulation.declaration.convert_parameter(*item) for item in values.items())
        )
