"""The fits on which svmcli and its peers are timed, and the arrays that all of them receive."""

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.datasets import load_frame
from svmcli.data.dataset import build_dataset
from svmcli.data.scaling import Scaling

EPSILON = 0.1
HELD_OUT_ROW_COUNT = 20_000


@dataclass(frozen=True)
class Workload:
    data: str
    kind: str
    C: float = 1.0
    peers: tuple[str, ...] = ("oneDAL", "LIBSVM")
    kernel: str = "rbf"
    gamma_factor: float = 1.0  # γ is this divided by the number of encoded features.
    nu: float | None = None
    tol: float = 1e-3
    solver: str = "auto"
    rank: int | None = None
    row_count: int | None = None
    caption: str = ""
    has_many_duplicates: bool = False  # They explain much of its ratio, so the mean omits it.

    @property
    def name(self) -> str:
        return f"{self.data}, {self.caption}" if self.caption else self.data

    @property
    def is_classification(self) -> bool:
        return self.kind.endswith("svc")


MAIN_WORKLOADS = [
    Workload("letter", "svc", 10),
    Workload("shuttle", "svc", 10),
    Workload("shirts", "svc", 10),
    Workload("hi", "svc"),
    Workload("cps1988", "svr", has_many_duplicates=True),
    Workload("diamonds", "svr"),
]


def _make_variants(workload: Workload) -> list[Workload]:
    nu = 0.1 if workload.C > 1 else 0.5  # About the fraction of support vectors at the workload's C.
    return [
        replace(workload, C=100 * workload.C, caption="C × 100"),
        replace(workload, gamma_factor=10, caption="γ × 10"),
        replace(workload, kernel="poly", caption="cubic"),
        replace(workload, kind=f"nu-{workload.kind}", nu=nu, caption=f"ν = {nu}"),
    ]


SUITES = {
    "six": MAIN_WORKLOADS,
    "held-out": [
        Workload("weather", "svr"),
        Workload("storms", "svr"),
        Workload("vietnam", "svc"),
        Workload("health", "svc"),
        Workload("sneakers", "svc", 10),
    ],
    "variants": [
        *(variant for workload in MAIN_WORKLOADS for variant in _make_variants(workload)),
        Workload("diamonds", "one-class", nu=0.1, peers=("LIBSVM",), caption="one-class"),
    ],
    "osqp": [replace(workload, solver="osqp", peers=()) for workload in MAIN_WORKLOADS],
    "tight": [replace(workload, tol=1e-6, peers=()) for workload in MAIN_WORKLOADS],
    "classes": [Workload("letter26", "svc", 10)],
    "small": [
        replace(workload, solver=solver, caption=solver)
        for workload in (
            Workload("letter", "svc", 10, row_count=2000),
            Workload("spam", "svc", 10),
            Workload("diamonds", "svr", row_count=5000),
            Workload("hi", "svc", row_count=10_000),
        )
        for solver in ("osqp", "smo")
    ],
    "rn": [
        Workload("diamonds", "rn", peers=("KernelRidge",), row_count=15_000),
        Workload("diamonds", "rn", peers=(), row_count=50_000),
    ],
    "linear": [
        Workload(data, "svc", peers=("LIBLINEAR",), kernel="linear", row_count=row_count)
        for data, row_count in (("letter", None), ("hi", None), ("shuttle", None), ("flights", 10**6))
    ],
    "growth": [Workload("flights", "svc", peers=(), row_count=count) for count in (30_000, 100_000, 300_000)],
    "rank": [
        Workload(data, kind, peers=peers, rank=500, row_count=10**6, caption=kind)
        for data, kind, peers in (
            ("flights", "svc", ("Nystroem", "Nystroem + SGD")),
            ("delays", "svr", ("Nystroem", "Nystroem + SGD")),
            ("delays", "rn", ("Nystroem",)),
        )
    ],
}


def build_arrays(workload: Workload) -> dict[str, np.ndarray]:
    """Return standardised training rows `x`, `y`, and for a low-rank workload held-out `x_test`, `y_test`.

    A workload with more rows than its data set resamples the rows with a little noise.
    """
    frame = load_frame(workload.data)
    target = frame.iloc[:, -1]
    y = (
        np.unique(target.to_numpy(str), return_inverse=True)[1]
        if workload.is_classification
        else target.to_numpy(float)
    )
    dataset = build_dataset(frame.iloc[:, :-1], y, None, "regression", keep_sentinels=True)
    x = Scaling.fit(dataset, standardize=True).apply(dataset.x)
    test_count = HELD_OUT_ROW_COUNT if workload.rank else 0
    (x_test, x), (y_test, y) = np.split(x, [test_count]), np.split(y, [test_count])
    random, row_count = np.random.default_rng(0), workload.row_count
    if row_count and row_count > len(y):
        rows = random.integers(len(y), size=row_count)
        x, y = x[rows] + 0.01 * random.normal(size=(row_count, x.shape[1])), y[rows]
    elif row_count:
        rows = random.permutation(len(y))[:row_count]
        x, y = x[rows], y[rows]
    return {"x": x, "y": y, "x_test": x_test, "y_test": y_test}
