"""Type aliases for arrays. Each signature's docstring gives the shape."""

import numpy as np
from numpy.typing import NDArray
lazy import jax

type FloatArray = NDArray[np.floating]
type IntArray = NDArray[np.int64]
type BoolArray = NDArray[np.bool_]
#: Labels: strings, or Python objects as pandas stores them.
type LabelArray = NDArray[np.str_ | np.object_]
#: For code that runs on NumPy arrays on the host, and on JAX arrays in a compiled program.
type Array = np.ndarray | jax.Array
#: For the fields of a dataclass, whose annotations would trigger a lazy import of JAX.
type JaxArray = jax.Array
#: A table, as a one-dimensional array per column name.
type Columns = dict[str, np.ndarray]
