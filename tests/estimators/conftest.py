import pytest


@pytest.fixture(autouse=True)
def shorten_billiard(monkeypatch):
    """These tests do not need BPM's full Monte Carlo accuracy, which would take most of their time."""
    for name, value in {"MAX_BATCH_SIZE": 4, "BURN_IN_SEGMENT_COUNT": 0, "SEGMENT_COUNT": 1}.items():
        monkeypatch.setattr(f"svmcli.bayes.billiard.{name}", value)
