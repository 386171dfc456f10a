"""Posterior draws for the first replicates of a study, to illustrate single fits."""

from collections.abc import Sequence

import numpy as np

from seulab.arrays import Columns
from seulab.errors import SeulabError
from seulab.studies.fitting import simulate_and_fit
from seulab.studies.study import Study

#: Each posterior is thinned to no fewer draws than this.
_MIN_THINNED_DRAW_COUNT = 1000


def tabulate_posterior_draws(study: Study, parameters: Sequence[str]) -> Columns:
    """Return one row per replicate and thinned draw. Draw 0 is the truth.

    `parameters` names the parameters, or families, that get a column.
    """
    parameter_index, tables = study.posterior_spec.parameter_index, {}
    for number, truth, fit in simulate_and_fit(study, range(1, study.replicates + 1)):
        if fit.draws is None:
            raise SeulabError(f"replicate {number} could not be fitted: {fit.reason}")
        draws = fit.draws.reshape(parameter_index.size, -1)
        draws = draws[:, :: draws.shape[1] // _MIN_THINNED_DRAW_COUNT]
        row_count = draws.shape[1] + 1
        columns: Columns = {
            "replicate": np.full(row_count, number),
            "draw": np.arange(row_count),
            "status": np.full(row_count, fit.status, object),
        }
        for row in parameter_index.select(parameters):
            name = parameter_index.names[row]
            columns[name] = np.append(truth[study.parameter_index.names.index(name)], draws[row])
        tables[number] = columns
    ordered = [tables[number] for number in sorted(tables)]
    return {name: np.concatenate([table[name] for table in ordered]) for name in ordered[0]}
