"""For arbitrary bytes, the readers return valid data or raise `SvmcliError`."""

import contextlib
import random

import msgspec
import numpy as np
import pytest
from scipy import sparse

from svmcli.data.scaling import Scaling
from svmcli.data.schema import Schema
from svmcli.errors import SvmcliError

SAMPLES = [
    b'id,u,site,day,y\n1,1.5,"a, b",2024-01-01,p\n2,NA,c,2024-01-02,q\n'
    b"3,-2e3,c,2024-02-01 10:00,p\n4,4,c,2025-01-01,q\n",
    b"Title;;\r\nu;v;y\r\n1,5;2;0,25\r\n2,5;8;1\r\n3;7;-4\r\n",
    b"u y\n1 0\n2 1\n3 1\n",
    b"+1 1:0.5 3:2\n-1 2:1e-3\n+1 1:4 700:1\n",
]
FRAGMENTS = [
    *(bytes([byte]) for byte in b'"",,;;\t|\n\n\r \0\x0b\x0c\x1a\x1b\x1c\x1f\xff:#.-e\\\''),
    *(b"NA", b"inf", b"1e999", b"1e308", b"9" * 400, b"TRUE", b"Total", b"12:30", b"0000-00-00", b'""'),
    *(text.encode() for text in "\ufeff\u2028\xa0\x85٣²"),
]


def mutate_sample(generator):
    sample = generator.choice(SAMPLES)
    text = bytearray(sample)
    for _ in range(generator.choice([1, 1, 1, 2, 3, 8])):
        start = generator.randrange(len(text) + 1)
        offset = generator.randrange(len(sample))
        fragment = generator.choice([generator.choice(FRAGMENTS)] * 3 + [b"", sample[offset : offset + 9]])
        text[start : start + generator.choice([0, 0, 0, 1, 1, 3, 200])] = fragment
    return sample, bytes(text)


def get_stored_values(x):
    return x.data if sparse.issparse(x) else x


@pytest.mark.parametrize("seed", range(4))
def test_mutated_input_gives_valid_data_or_an_svmcli_error(load_text, read_batches, seed):
    generator, loaded_count = random.Random(seed), 0
    schemas = {sample: load_text(sample).schema for sample in SAMPLES}
    for _ in range(100):
        sample, text = mutate_sample(generator)
        task = generator.choice([None, None, "classification", "regression", "unsupervised"])
        with contextlib.suppress(SvmcliError):
            for batch in read_batches(text, schemas[sample], with_target=generator.random() < 0.5)[0]:
                assert batch.x.shape == (batch.is_usable.sum(), schemas[sample].encoded_width), text
                assert not np.isinf(get_stored_values(batch.x)).any(), text
        try:
            dataset = load_text(
                text, task, missing=generator.choice(["drop", "mean"]), header=generator.random() < 0.9
            )
        except SvmcliError:
            continue
        loaded_count += 1
        assert dataset.x.shape == (len(dataset.y), dataset.schema.encoded_width), text
        assert np.isfinite(get_stored_values(Scaling.fit(dataset, True).apply(dataset.x))).all(), text
        assert np.isfinite(dataset.y).all(), text
        assert msgspec.json.decode(msgspec.json.encode(dataset.schema), type=Schema) == dataset.schema, text
    assert loaded_count >= 10
