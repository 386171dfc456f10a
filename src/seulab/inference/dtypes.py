"""Cast pytrees of arrays to the precision of a compiled program."""

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike


def cast_tree[Tree](tree: Tree, dtype: DTypeLike = np.float32) -> Tree:
    """Cast the floating-point leaves of `tree` to `dtype`, and all other leaves to int32."""

    def cast_leaf(leaf: ArrayLike) -> np.ndarray:
        return np.asarray(leaf, dtype if np.result_type(leaf).kind == "f" else np.int32)

    result: Tree = jax.tree.map(cast_leaf, tree)
    return result
