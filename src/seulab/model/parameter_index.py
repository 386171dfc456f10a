"""`ParameterIndex`: the rows in which results report parameters."""

import copy
import math
from collections.abc import Collection
from functools import cached_property, lru_cache

import numpy as np

from seulab.arrays import FloatArray
from seulab.model.parameters import (
    LOG_LIKELIHOOD,
    DimensionSizes,
    Parameter,
    ParameterValues,
    get_first_index,
)
from seulab.model.spec import ModelSpec


class ParameterIndex:
    """The reported families of parameters, and the shape of each, in the order of the rows."""

    def __init__(self, spec: ModelSpec, sizes: DimensionSizes) -> None:
        self._spec, self.sizes = spec, sizes
        self.shapes = {p.name: p.get_shape(sizes) for p in _list_parameters(spec, sizes)}

    @property
    def parameters(self) -> list[Parameter]:
        """The declaration of each family. It is not stored, since its functions do not pickle."""
        return [p for p in _list_parameters(self._spec, self.sizes) if p.name in self.shapes]

    @property
    def size(self) -> int:
        """The number of rows."""
        return sum(map(math.prod, self.shapes.values()))

    @cached_property
    def names(self) -> list[str]:
        """One name per row, as in Stan: ``alpha``, ``beta[1,1]``."""
        names = []
        for parameter in self.parameters:
            first = [get_first_index(dimension) for dimension in parameter.dims]
            for index in np.ndindex(self.shapes[parameter.name]):
                numbers = ",".join(str(i + offset) for i, offset in zip(index, first, strict=True))
                names.append(f"{parameter.name}[{numbers}]" if index else parameter.name)
        return names

    @cached_property
    def fixed_rows(self) -> list[int]:
        """The rows of the parameters that the priors fix."""
        return self.select([prefix + name for name in self._spec.fixed for prefix in ("", "log_")])

    def drop_family(self, family: str) -> ParameterIndex:
        """Return a copy of this index without one family."""
        index = copy.copy(self)
        for name in ("names", "fixed_rows"):
            vars(index).pop(name, None)
        index.shapes = {name: shape for name, shape in self.shapes.items() if name != family}
        return index

    def select(self, names: Collection[str]) -> list[int]:
        """Return the rows of these parameters and families."""
        selected = set(names)
        return [i for i, name in enumerate(self.names) if {name, get_family(name)} & selected]

    def stack(self, values: ParameterValues) -> FloatArray:
        """Add the derived parameters to `values`, and return all as rows x draws."""
        draw_count = values["log_lik"].shape[-1]
        arrays = (p.derive(values) if p.derive else values[p.name] for p in self.parameters)
        return np.concatenate([array.reshape(-1, draw_count) for array in arrays])

    def unstack(self, rows: FloatArray) -> dict[str, FloatArray]:
        """Split `rows` into families of their reported shapes, keeping any further axes."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])
        return {
            family: part.reshape(*shape, *rows.shape[1:])
            for (family, shape), part in zip(
                self.shapes.items(), np.split(rows, ends[:-1]), strict=True
            )
        }

    def to_values(self, rows: FloatArray) -> ParameterValues:
        """Undo `stack`: turn rows x draws into the values that the likelihood reads."""
        draw_count, K = rows.shape[-1], self.sizes["consequence"]
        constants = {"delta": np.ones((1, draw_count)), "beta": np.zeros((1, K, 0, draw_count))}
        values = constants | self.unstack(rows)
        for name in values.keys() & {"log_alpha", "log_omega"}:
            values[name] = values[name].reshape(-1, draw_count)
        if values["beta"].ndim == 3:
            values["beta"] = values["beta"][None]
        return values


@lru_cache
def _list_parameters(spec: ModelSpec, sizes: DimensionSizes) -> list[Parameter]:
    """Return the parameters that have entries. A study asks for them twice per replicate."""
    return [p for p in (*spec.get_parameters(sizes), LOG_LIKELIHOOD) if p.get_size(sizes)]


def get_family(name: str) -> str:
    """Return ``beta`` for ``beta[1,1]``."""
    return name.partition("[")[0]
