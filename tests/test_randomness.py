import operator
import zlib

import numpy as np
import pytest

from seulab.runtime.random_streams import create_rng


def create_rng_of_0_8_0(seed, *labels):
    """Seed PCG64 with the 32-bit words of `seed`, padded to four, and then those of `labels`."""
    seed = operator.index(seed)
    words = [seed >> shift & 2**32 - 1 for shift in range(0, max(128, seed.bit_length()), 32)]
    words += [zlib.crc32(label.encode()) if isinstance(label, str) else label for label in labels]
    return np.random.Generator(np.random.PCG64(np.array(words, np.uint32)))


@pytest.mark.parametrize("seed", [0, 7, np.int64(7), 2**32, 2**63 - 1, 2**128, 2**256 - 1])
@pytest.mark.parametrize("labels", [(), (0,), ("truth", 12, "beta"), ("ties", np.int64(12))])
def test_create_rng_matches_streams_of_0_8_0(seed, labels):
    expected = create_rng_of_0_8_0(seed, *labels).bit_generator.state
    assert create_rng(seed, *labels).bit_generator.state == expected
