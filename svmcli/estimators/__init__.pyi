# Generated from the registry by: python tests/estimators/test_stub.py
from dataclasses import dataclass

from svmcli.estimators import classes
from svmcli.estimators.attributes import Certificate as Certificate
from svmcli.estimators.loading import load as load

@dataclass(kw_only=True)
class SVC(classes.SVC):
    loss: str | None = "hinge"
    bias: bool = True
    probability: bool = False
    time_ordered: bool = False
    form: str = "auto"
    route: str = "auto"
    solver: str = "auto"
    rank: int | None = None
    degree: int | None = None
    coef0: float | None = None
    C: float | None = None
    lam: float | None = None

@dataclass(kw_only=True)
class NuSVC(classes.NuSVC):
    bias: bool = True
    probability: bool = False
    time_ordered: bool = False
    form: str = "auto"
    route: str = "auto"
    solver: str = "auto"
    rank: int | None = None
    degree: int | None = None
    coef0: float | None = None
    nu: float = 0.5

@dataclass(kw_only=True)
class RVC(classes.RVC):
    bias: bool = True
    degree: int | None = None
    coef0: float | None = None

@dataclass(kw_only=True)
class BPM(classes.BPM):
    bias: bool = True
    probability: bool = False
    time_ordered: bool = False
    degree: int | None = None
    coef0: float | None = None
    C: float | None = None
    lam: float | None = None

@dataclass(kw_only=True)
class SVR(classes.SVR):
    loss: str | None = "epsilon"
    bias: bool = True
    form: str = "auto"
    route: str = "auto"
    solver: str = "auto"
    rank: int | None = None
    degree: int | None = None
    coef0: float | None = None
    C: float | None = None
    epsilon: float | None = None
    lam: float | None = None
    delta: float | None = None
    quantile: float | None = None

@dataclass(kw_only=True)
class NuSVR(classes.NuSVR):
    bias: bool = True
    form: str = "auto"
    route: str = "auto"
    solver: str = "auto"
    rank: int | None = None
    degree: int | None = None
    coef0: float | None = None
    C: float | None = None
    nu: float = 0.5
    lam: float | None = None

@dataclass(kw_only=True)
class RN(classes.RN):
    kernel: str | classes.KernelFunction | None = None
    loss: str | None = "squared"
    operator: str | None = None
    bias: bool = True
    form: str = "auto"
    route: str = "auto"
    solver: str = "auto"
    rank: int | None = None
    degree: int | None = None
    coef0: float | None = None
    C: float | None = None
    lam: float | None = None
    epsilon: float | None = None

@dataclass(kw_only=True)
class RVR(classes.RVR):
    bias: bool = True
    degree: int | None = None
    coef0: float | None = None

@dataclass(kw_only=True)
class OneClassSVM(classes.OneClassSVM):
    form: str = "auto"
    route: str = "auto"
    solver: str = "auto"
    rank: int | None = None
    degree: int | None = None
    coef0: float | None = None
    nu: float = 0.5
