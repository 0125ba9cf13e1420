import numpy as np
import pandas as pd
import pytest

from svmcli.options import format_with_flags

SHUFFLED = np.random.default_rng(0).permutation(40)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("", range(40)),
        ('""', [f'"{n}"' for n in SHUFFLED * 9]),
        ("", ["Mazda", "Datsun", "Hornet", "Valiant"]),
        ("Unnamed: 0", range(40)),
        ("rownames", range(1, 41)),
        ("ID", SHUFFLED + 5000),
        ("PassengerId", range(40)),
        ("customer_id", [*range(39), "17b"]),
        ("obs", range(1, 6)),
        ("case", SHUFFLED),
        ("name", [f"person {chr(65 + n % 26)}{n}" for n in range(40)]),
        ("constant", [3, 3, "", 3]),
        ("constant", "kkkk"),
        ("empty", ["", "NA", "", ""]),
    ],
)
def test_column_is_excluded_with_a_warning(load_column, name, cells):
    dataset = load_column(name, cells)
    assert dataset.schema.feature_names == ("u",) and len(dataset.y) == len(cells)
    assert any(
        name.strip('"') in text and "--features" in text for text in map(format_with_flags, dataset.warnings)
    )


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("year", range(1980, 2020)),
        ("t", range(40)),
        ("x", range(3)),
        ("case", [0, 1] * 20),
        ("acid", SHUFFLED * 3),
        ("index", np.linspace(0.5, 9, 40)),
        ("size", 2 ** np.arange(40)),
        ("", pd.date_range("2024-01-01", periods=40).astype(str)),
        ("colour", ["red", "green", "blue"]),
        ("class", ["1st", "2nd", "3rd"]),
        ("grade", ["1_low", "2_fair", "3_good"]),
        ("school", ["<9years", "9-11years", "12years", "13-15years", "16years"]),
    ],
)
def test_ordinary_column_is_kept(load_column, name, cells):
    assert len(load_column(name, cells).schema.features) == 2


@pytest.mark.parametrize("options", [{"features": ("id", "u")}, {"keep_all": True}])
def test_options_include_an_identifier(load_column, options):
    assert load_column("id", range(40), **options).x[:, 0].tolist() == list(range(40))
