import numpy as np

from svmcli.data.dataset import build_dataset
from svmcli.model.predictor import Predictor
from svmcli.options import FitOptions
from svmcli.registry import PARAMETERS
from svmcli.training.pipeline import train_model


class FittedMachine:
    """A machine trained on arrays; calling it evaluates f. A boolean target selects classification."""

    def __init__(self, kind, x, y, weights=None, runtime=None, **options):
        task, classes = ("classification", ("no", "yes")) if y.dtype == bool else ("regression", ())
        dataset = build_dataset(x, y, weights, task, classes=classes)
        parameters = {name: options.pop(name) for name in PARAMETERS if name in options}
        self.result = train_model(dataset, FitOptions(kind=kind, parameters=parameters, **options), runtime)
        model = self.result.model
        self.predictor, self.machine = Predictor(model), model.machines[0]
        self.support_indices = model.row_numbers[self.machine.support] - 1

    def __call__(self, x):
        return self.predictor.compute_decisions(x)[:, 0]


def make_noisy_classes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 2))
    return x, x[:, 0] + x[:, 1] ** 2 + 0.5 * rng.normal(size=40) > 1
