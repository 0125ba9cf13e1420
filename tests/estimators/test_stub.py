"""The type stub that shows the generated constructor arguments to editors and type checkers.

After a change to the registry, regenerate it: python tests/estimators/test_stub.py
"""

import dataclasses
import inspect
from pathlib import Path

from svmcli import estimators
from svmcli.estimators import classes

STUB_PATH = Path(estimators.__file__).with_suffix(".pyi")
HEADER = """\
# Generated from the registry by: python tests/estimators/test_stub.py
from dataclasses import dataclass

from svmcli.estimators import classes
from svmcli.estimators.attributes import Certificate as Certificate
from svmcli.estimators.loading import load as load
"""


def generate_stub():
    lines = [HEADER]
    for cls in estimators.ESTIMATOR_CLASSES.values():
        if not hasattr(classes, cls.__name__):
            continue
        lines += ["@dataclass(kw_only=True)", f"class {cls.__name__}(classes.{cls.__name__}):"]
        for field in dataclasses.fields(cls):
            if field.name in cls.__annotations__:
                annotation = inspect.formatannotation(field.type).replace("Kernel", "classes.Kernel")
                lines.append(f"    {field.name}: {annotation} = {field.default!r}".replace("'", '"'))
        lines.append("")
    return "\n".join(lines)


def test_stub_matches_the_registry():
    assert STUB_PATH.read_text() == generate_stub(), __doc__


if __name__ == "__main__":
    STUB_PATH.write_text(generate_stub())
