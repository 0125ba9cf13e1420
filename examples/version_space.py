"""Draw version space, its largest ball and its centre of mass, for eight rows of three features.

    python examples/version_space.py version_space.png

With a linear kernel, a hard boundary and no bias, a classifier is a point on the unit sphere.
"""

import argparse
from pathlib import Path

import numpy as np

from svmcli.data.dataset import build_dataset
from svmcli.options import FitOptions
from svmcli.report.plots.analysis import render_version_space_figure
from svmcli.training.pipeline import train_model
from svmcli.utils.arrays import Floats

ROWS = np.array(
    [
        [1.0, 0.1, 0.3],
        [-0.2, 1.0, 0.3],
        [0.3, 1.0, 0.6],
        [0.6, -0.8, 0.7],
        [0.3, 1.0, -0.2],
        [-1.0, 0.6, -0.8],
        [0.5, 0.2, -1.0],
        [-0.7, -0.7, -0.6],
    ]
)
LABELS = np.array([1, 1, 1, 1, -1, -1, -1, -1])


def fit_direction(kind: str) -> Floats:
    """Return a machine's unit vector w. The SVM is the centre of a ball only if the rows have unit norm."""
    rows = ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True)
    dataset = build_dataset(rows, LABELS > 0, None, "classification", classes=("-1", "1"))
    options = FitOptions(kind=kind, kernel="linear", parameters={"C": np.inf}, bias=False, scale=False)
    model = train_model(dataset, options).model
    w = model.get_primal_weights(model.machines[0])[0]
    return w / np.linalg.norm(w)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("figure", type=Path, nargs="?", default="version_space.png", help="PNG, SVG or PDF")
    path = parser.parse_args().figure
    if (figure_format := path.suffix[1:].lower()) not in ("png", "svg", "pdf"):
        parser.error(f"the figure's name must end in .png, .svg or .pdf, not {path.suffix!r}")
    svm, bayes_point = fit_direction("svc"), fit_direction("bpm")
    path.write_bytes(render_version_space_figure(LABELS[:, None] * ROWS, svm, bayes_point, figure_format))
    print(f"SVM          {svm.round(3)}\nBayes point  {bayes_point.round(3)}\nWrote {path}")


if __name__ == "__main__":
    main()
