"""What the page may choose from, and the validation of a state that it sends.

A request holds only numbers and indices into these choices, so no name, path or code comes from it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Annotated, Any, Self

import msgspec

from svmcli.errors import Option, OptionError
from svmcli.options import FitOptions
from svmcli.playground.limits import MAX_POINT_COUNT
from svmcli.playground.presets import Preset, build_presets
from svmcli.registry import KERNELS, PARAMETER_KEY_PREFIX, MachineSpec, ParameterValue, get_parameter_spec

STANDARD_MACHINES = {"svc": "SVMC", "svr": "SVMR", "rn": "RN"}
KERNEL_NAMES = ("linear", "poly", "rbf", "laplacian", "sigmoid")
# The minimum, maximum and step of each slider; a step of None is logarithmic. Any valid value can be typed.
SLIDER_RANGES = {
    "C": (1e-3, 1e4, None),
    "gamma": (1e-3, 1e2, None),
    "degree": (1, 10, 1),
    "coef0": (0, 5, 0.1),
    "nu": (0.01, 1, 0.01),
    "quantile": (0.01, 0.99, 0.01),
}

type Index = Annotated[int, msgspec.Meta(ge=0)]
type ShortText = Annotated[str, msgspec.Meta(max_length=100)]


class State(msgspec.Struct, forbid_unknown_fields=True):
    preset: Index
    machine: Index
    kernel: ShortText
    parameters: dict[ShortText, ShortText]  # As typed. An absent or empty one has its default.
    scale: bool
    points: Annotated[
        list[tuple[float, float, Annotated[int, msgspec.Meta(ge=0, le=1)]]],
        msgspec.Meta(max_length=MAX_POINT_COUNT),
    ]


@dataclass(frozen=True)
class Workspace:
    presets: Sequence[Preset]
    machines: Sequence[FitOptions]  # Each without its kernel and parameters.
    initial_states: Sequence[State]  # For each preset. The first is shown at the start.

    @classmethod
    def from_options(cls, options: FitOptions, data_preset: Preset | None = None) -> Self:
        """`options` applies to `data_preset` or, without one, to the first built-in preset of its task."""
        machines = [FitOptions(kind=kind, bias=options.bias) for kind in STANDARD_MACHINES]
        presets = build_presets()
        initial_preset = data_preset or next(
            preset for preset in presets if options.task in (None, _get_task(preset))
        )
        presets = [initial_preset, *(preset for preset in presets if preset is not initial_preset)]
        spec = options.get_machine_spec(_get_task(initial_preset))
        if spec not in map(_get_spec, machines):
            kind = None if options.formulation else spec.kind
            machines.append(replace(options, kind=kind, kernel=None, parameters={}, scale=True))
        machine_index = list(map(_get_spec, machines)).index(spec)
        standard_kinds = list(STANDARD_MACHINES)
        # A user's parameter may have no default, so every preset starts with the given value.
        parameter_texts = {name: str(value).removesuffix(".0") for name, value in options.parameters.items()}
        formulation_texts = {
            name: text
            for name, text in parameter_texts.items()
            if options.formulation and name in spec.parameter_names and name != "C"
        }
        states = [
            State(
                preset=index,
                machine=machine_index
                if spec.task == _get_task(preset)
                else standard_kinds.index(preset.kind),
                kernel=preset.kernel,
                parameters={**preset.parameters, **formulation_texts},
                scale=False,
                points=list(preset.points),
            )
            for index, preset in enumerate(presets)
        ]
        for state in states:
            if state.parameters.get("C") == "inf" and state.machine != standard_kinds.index("svc"):
                state.parameters["C"] = "1"
        states[0].kernel = options.kernel or states[0].kernel
        states[0].parameters |= parameter_texts
        states[0].scale = bool(data_preset) and options.scale
        return cls(presets, machines, states)

    def validate_state(self, state: State) -> None:
        """Raise `msgspec.ValidationError` for a state that the page cannot have sent."""
        if state.preset >= len(self.presets) or state.machine >= len(self.machines):
            raise msgspec.ValidationError(f"no such preset={state.preset} or machine={state.machine}")
        if state.kernel not in KERNEL_NAMES:
            raise msgspec.ValidationError(f"kernel must be one of {', '.join(KERNEL_NAMES)}")
        if not state.parameters.keys() <= set(self._parameter_names):
            raise msgspec.ValidationError(f"parameters must be among {', '.join(self._parameter_names)}")
        (left, right), (bottom, top) = self.presets[state.preset].limits
        if not all(left <= x <= right and bottom <= y <= top for x, y, _ in state.points):
            raise msgspec.ValidationError("points must be within the limits of the preset")

    def build_options(self, state: State) -> FitOptions:
        """Raise `OptionError` for a typed value that `fit` would reject."""
        machine = self.machines[state.machine]
        names = [*_get_spec(machine).parameter_names, *KERNELS[state.kernel].parameter_names]
        texts = {name: text for name in names if (text := state.parameters.get(name, "").strip())}
        parameters = {name: self._parse_parameter(machine, name, text) for name, text in texts.items()}
        return replace(machine, kernel=state.kernel, parameters=parameters, scale=state.scale)

    def _parse_parameter(self, machine: FitOptions, name: str, text: str) -> ParameterValue:
        if machine.formulation and name in machine.formulation.parameter_names:
            keyword = get_formulation_keyword(name)
            value = machine.formulation.declaration.convert_parameter(keyword, text)[1]
            # The user's code may open or evaluate a string, so only the command line can set one.
            if not isinstance(value, Real) and text != self.initial_states[0].parameters.get(name):
                raise OptionError(t"the page sets only numbers; set {keyword} with {Option('param')}.")
            return value
        try:
            value = float(text.replace("∞", "inf").replace("−", "-"))
        except ValueError:
            raise OptionError(t"{Option(name)} must be a number such as 0.5, not {text!r}.") from None
        return int(value) if get_parameter_spec(name).value_type is int and value.is_integer() else value

    @property
    def _parameter_names(self) -> list[str]:
        specs = [*map(_get_spec, self.machines), *map(KERNELS.__getitem__, KERNEL_NAMES)]
        names = dict.fromkeys(name for spec in specs for name in spec.parameter_names)  # type: ignore[attr-defined]
        return sorted(names, key=lambda name: (name != "C", name not in ("gamma", "degree", "coef0")))

    def describe_choices(self) -> Mapping[str, Any]:
        """Return the configuration of `playground.js`."""
        return {
            "max_point_count": MAX_POINT_COUNT,
            "presets": [
                {
                    "title": preset.title,
                    "limits": preset.limits,
                    "classes": preset.classes,
                    "has_one_feature": len(preset.classification_columns) == 2,
                    "decimals": [
                        math.ceil(-math.log10((upper - lower) / 400)) for lower, upper in preset.limits
                    ],
                    "state": msgspec.to_builtins(state),
                }
                for preset, state in zip(self.presets, self.initial_states, strict=True)
            ],
            "machines": [
                {
                    "title": title or (machine.formulation.name if machine.formulation else spec.title),
                    "task": spec.task,
                    "parameters": spec.parameter_names,
                    "has_hard_margin": spec.has_hard_margin,
                }
                for title, machine in zip([*STANDARD_MACHINES.values(), ""], self.machines, strict=False)
                for spec in [_get_spec(machine)]
            ],
            "kernels": [(name, KERNELS[name].parameter_names) for name in KERNEL_NAMES],
            "parameters": [
                {"name": name, "symbol": _get_symbol(name), "range": SLIDER_RANGES.get(name)}
                for name in self._parameter_names
            ],
        }


def get_formulation_keyword(name: str) -> str:
    """Invert `registry.get_parameter_key`."""
    return name.removeprefix(PARAMETER_KEY_PREFIX)


def _get_symbol(name: str) -> str:
    return name if name == "degree" else get_parameter_spec(name).symbol


def _get_spec(machine: FitOptions) -> MachineSpec:
    return machine.get_machine_spec(machine.task)


def _get_task(preset: Preset) -> Any:
    return FitOptions(kind=preset.kind).task
