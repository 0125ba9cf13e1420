import numpy as np

from svmcli.data.dataset import build_dataset
from svmcli.model.serialization import serialize_model
from svmcli.options import FitOptions
from svmcli.training import pipeline
from svmcli.utils import parallel
from svmcli.utils.runtime import Runtime


def test_class_pairs_in_workers_give_the_same_model(monkeypatch):
    y = np.arange(80) % 4
    x = np.random.default_rng(0).normal(size=(80, 2)) + y[:, None]
    dataset = build_dataset(x, y, None, "classification", classes=tuple("abcd"))
    options = FitOptions(probability=True)
    expected = pipeline.train_model(dataset, options, Runtime(jobs=1)).model

    # The first pair runs in this process and fills the trainer's caches, which the workers then receive.
    monkeypatch.setattr(pipeline, "MIN_PARALLEL_ROWS", 0)
    monkeypatch.setattr(parallel, "MIN_SAMPLE_SECONDS", 0)
    monkeypatch.setattr(parallel, "WORKER_STARTUP_SECONDS", 0)
    messages = []
    actual = pipeline.train_model(dataset, options, Runtime(jobs=2, progress_callback=messages.append)).model
    assert messages.count("6 of 6 pairs of classes") == 2
    assert serialize_model(actual) == serialize_model(expected)
