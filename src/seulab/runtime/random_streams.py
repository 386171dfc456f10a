"""Named random streams, so that no draw depends on the order of the others."""

import zlib

import numpy as np


def create_rng(seed: int, *labels: int | str) -> np.random.Generator:
    """Return the generator of the stream that `labels` identify under `seed`."""
    spawn_key = [
        zlib.crc32(label.encode()) if isinstance(label, str) else label for label in labels
    ]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))
