"""The prior predictive check: statistics of choices simulated from the priors."""

import numpy as np

from seulab.arrays import Columns
from seulab.diagnostics import best_choices
from seulab.studies.simulation import simulate_replicates
from seulab.studies.study import Study


def tabulate_prior_predictive(study: Study) -> Columns:
    """Return one row per simulated replicate. Parameters are those of the first cell.

    A value term's parameters have a column each. With several cells, it holds the population's.
    """
    layout, spec, rows = study.design.slot_layout, study.truth_spec, []
    term_names = [p.name for term in spec.value_terms for p in term.parameters]
    for replicate in simulate_replicates(study, range(1, study.replicates + 1)):
        is_best = best_choices.find_best_slots(layout.arrange_slots(replicate.slot_eta), layout)
        best_probability, chance_probability = best_choices.compute_best_choice_probabilities(
            layout.arrange_slots(replicate.probabilities), is_best, layout
        )
        rows.append(
            {
                "replicate": replicate.number,
                "alpha": np.exp(replicate.truth["log_alpha"][0, 0]),
                **({} if spec.has_power_utility else {"delta[1]": replicate.truth["delta"][0, 0]}),
                **{name: replicate.truth[name].item() for name in term_names},
                "eta_sd": replicate.eta[0].std(),
                "chance": chance_probability.mean(),
                "best_expected": best_probability.mean(),
                "best_chosen": is_best[layout.get_chosen_slots(replicate.chosen)].mean(),
            }
        )
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
