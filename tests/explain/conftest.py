import numpy as np
import pandas as pd
import pytest

MARKUP_COLUMNS = ["<i>a&b</i>", "_$x$_5%", "\\end{y}|#"]
MARKUP_LABELS = {"low": "<script>$", "high": "_50%&ñ日"}


@pytest.fixture(scope="session")
def small_csv(tmp_path_factory):
    """24 noisy rows with the features u and v, the weight s, and a regression and a classification target."""
    generator = np.random.default_rng(1)
    u, v = generator.normal([[50], [-3]], [[4], [1]], (2, 24))
    value = 100 + np.sin(u / 3) + v + generator.normal(0, 0.3, 24)
    label = np.where(value + generator.normal(0, 0.7, 24) > np.median(value), "high", "low")
    frame = pd.DataFrame({"u": u, "v": v, "s": generator.integers(1, 4, 24), "value": value, "label": label})
    path = tmp_path_factory.mktemp("data") / "small.csv"
    frame.to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def markup_csv(small_csv):
    """The same rows, with column names and labels that are markup in some output format."""
    frame = pd.read_csv(small_csv)[["u", "v", "label"]].replace(MARKUP_LABELS)
    path = small_csv.with_name("markup.csv")
    frame.to_csv(path, index=False, header=MARKUP_COLUMNS)
    return path


@pytest.fixture(scope="session")
def markup_names():
    return [*MARKUP_COLUMNS, *MARKUP_LABELS.values()]


@pytest.fixture(
    params=[
        "--target label --weight s",
        "--target label -C inf --gamma 3",
        "--target label --no-bias --kernel poly",
        "--target label --kernel linear --no-scale",
        "--target label --loss squared-hinge --kernel laplacian",
        "--target label --loss squared",
        "--target label --kind nu-svc",
        "--kind one-class",
        "--target value --weight s",
        "--target value --kind nu-svr",
        "--target value --loss huber --delta 0.2",
        "--target value --loss quantile --quantile 0.7",
        "--target value --kind rn",
        "--target value --kind rn --operator ridge --weight s --loss epsilon",
        "--target value --kind rn --operator thin-plate --loss epsilon",
    ]
)
def machine_arguments(request, small_csv):
    """Command-line arguments that cover every formulation."""
    return [small_csv, "--features", "u,v", *request.param.split()]
