"""The identification structure of a design, from the Fisher information at simulated truths."""

import numpy as np

from seulab.arrays import Columns
from seulab.model.information import (
    build_coordinates,
    compute_fisher_information,
    compute_unconfounded_fraction,
)
from seulab.studies.simulation import draw_study_truths
from seulab.studies.study import Study


def tabulate_information(study: Study) -> Columns:
    """Return a row per replicate of a single-level model.

    `eigenvalue_1`, ... are the information's eigenvalues, largest first, in units of the prior
    precision. `common_shift` is the information along the direction that adds one constant to
    every entry of beta. `NAME_share` is the unconfounded fraction of `log_alpha`, of `delta`, and
    of each parameter of a value term.
    """
    families, rows = build_coordinates(study.posterior_spec).families, []
    term_names = [p.name for term in study.spec.value_terms for p in term.parameters]
    is_beta = families == "beta"
    shift = is_beta / np.sqrt(max(1, is_beta.sum()))
    for number in range(1, study.replicates + 1):
        truth = draw_study_truths(study, [number], study.seed)
        information = compute_fisher_information(study.posterior_spec, truth)[0]
        row = {"replicate": number, "common_shift": abs(shift @ information @ shift)}
        for family in sorted({"log_alpha", "delta", *term_names} & set(families)):
            row[f"{family}_share"] = compute_unconfounded_fraction(information, families == family)
        eigenvalues = np.abs(np.linalg.eigvalsh(information))[::-1]
        rows.append(row | {f"eigenvalue_{i + 1}": value for i, value in enumerate(eigenvalues)})
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
