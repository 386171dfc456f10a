"""Convert a `PosteriorSpec` and choices to the plain arrays that `nutpie_peer/model.py` reads."""

import numpy as np
from scipy.linalg import helmert

from seulab.data.lotteries import compute_upper_tails
from seulab.model.stan_links import build_deviation_matrix

#: With more showings per menu than this, the Dirichlet-multinomial is the cheaper form of the urn.
_MIN_EXCHANGEABLE_SHOWINGS = 2


def export_model(posterior_spec):
    """Return what all data sets share. A term that PyMC's model lacks fails the later check."""
    spec, problems = posterior_spec.spec, posterior_spec.problems
    lotteries = problems.lotteries / problems.lotteries.sum(axis=1, keepdims=True)
    arrays = {
        "links": {
            link.name: _export_link(posterior_spec, link)
            for component in spec.get_free_components(posterior_spec.sizes)
            for link in component.links
        },
        "cell_subject": posterior_spec.cell_block,
        "features": problems.features,
        "lotteries": lotteries,
    }
    if spec.has_power_utility:
        amounts = problems.distinct_amounts
        arrays |= {
            "amounts": amounts,
            "amount_index": np.searchsorted(amounts[:-1], problems.amounts),
            "upper_tails": compute_upper_tails(lotteries),
            "ambiguity": problems.ambiguity,
        }
    return arrays | _export_menus(posterior_spec) if spec.has_linear_likelihood else arrays


def _export_menus(posterior_spec):
    """Return the distinct menus and their counts, as one matrix or as slots x menus by size."""
    problems, (options, option_count) = posterior_spec.problems, _index_options(posterior_spec)
    if problems.cell_count == 1:
        offered = np.zeros((len(problems.sizes), option_count))
        np.add.at(offered, (problems.slot_problem, options), 1)
        menus, counts = np.unique(offered, axis=0, return_counts=True)
        return {"membership": menus, "menu_counts": 1.0 * counts}
    groups = []
    for size in np.unique(problems.sizes):
        slots = problems.starts[problems.sizes == size] + np.arange(size)[:, None]
        menus, counts = np.unique(np.sort(options[slots], axis=0), axis=1, return_counts=True)
        groups.append((np.ascontiguousarray(menus), 1.0 * counts))
    return {"menus_by_size": groups}


def _export_link(posterior_spec, link):
    spec, priors, sizes = posterior_spec.spec, dict(posterior_spec.priors), posterior_spec.sizes
    row_count = sizes["cell"] if link.name == "beta" and spec.cell_beta else 1
    to_deviations = build_deviation_matrix(link, sizes)
    result = {
        "shape": (row_count, link.get_entry_count(sizes)),
        "basis": to_deviations,
        "intercept_name": link.name,
        "family": link.distribution.name,
        "cell_name": link.cell_name if spec.varies_by_cell(link.name) else "",
    }
    if link.name == "delta":
        basis = helmert(sizes["increment"]).T
        result |= {"basis": basis, "concentration": priors["delta_concentration"]}
    elif link.name == "beta":
        result |= {"prior": (0, priors["beta_sd"]), "intercept_name": "contrasts"}
    else:
        prior = priors[link.intercept_name if result["cell_name"] else link.name]
        result |= {"prior": (prior.location, prior.scale), "family": prior.name}
    if link.name == "alpha":
        name = link.intercept_name if result["cell_name"] else link.cell_name
        result |= {"intercept_name": name, "family": "normal"}
    if regression := spec.get_regression(link.name):
        matrix, prior = posterior_spec.design_matrices[link.name], priors[link.coefficient.name]
        factor = matrix.correlation_factor
        factor = np.eye(len(matrix.terms)) if factor is None else factor
        result |= {
            "X": matrix.cell_values,
            "coefficient_name": link.coefficient.name,
            "coefficient_factor": factor * prior.scale / link.deviation_sd,
            "to_deviations": to_deviations,
            "sd_priors": [(p.name, priors[p.name].scale) for p in regression.sd_parameters],
        }
    return result


def _index_options(posterior_spec):
    """Return each slot's index in the flat cells x options, and the number of options."""
    problems, has_omega = posterior_spec.problems, posterior_spec.spec.has_omega
    pool_size = problems.R + problems.S
    offsets = pool_size * (problems.cell * (1 + has_omega) + (has_omega & problems.all_risky))
    return problems.members + offsets[problems.slot_problem], pool_size * (1 + has_omega)


def export_choices(posterior_spec, chosen):
    """Return one data set: counts by option for a plain softmax, and otherwise distinct trials."""
    spec, problems = posterior_spec.spec, posterior_spec.problems
    (options, option_count), chosen_slots = _index_options(posterior_spec), problems.starts + chosen
    if spec.has_linear_likelihood:
        counts = np.bincount(options[chosen_slots], minlength=problems.cell_count * option_count)
        return {"option_counts": counts.reshape(-1, option_count).astype(float)}

    # Slots x problems: the chosen slot, the others by option, and the last one again as padding.
    is_other = ~np.isin(np.arange(len(options)), chosen_slots)
    order = np.lexsort((options, is_other, problems.slot_problem))
    ranks = np.minimum(np.arange(problems.sizes.max())[:, None], problems.sizes - 1)
    slots = order[problems.starts + ranks]
    columns = {"option": options[slots], "cell": problems.cell, "size": 1.0 * problems.sizes}
    shared = {}
    if "position_bias" in spec.include:
        position = posterior_spec.trials.position
        cell = problems.cell[problems.slot_problem] * spec.varies_by_cell("position_bias")
        columns["position"] = (cell * len(position.levels) + position.indices)[slots]
    if "repeat_correlation" in spec.include:
        repeats = posterior_spec.repeats
        _, first, counts = np.unique(repeats.group, return_index=True, return_counts=True)
        if "position" not in columns and counts.mean() > _MIN_EXCHANGEABLE_SHOWINGS:
            shared = {"menu_cell": problems.cell[first], "menu_count": 1.0 * counts}
        else:
            columns["showing"] = 1.0 * repeats.showing
            columns["previous_count"] = 1.0 * repeats.count_previous(chosen)[chosen_slots]
    keys = np.vstack(list(columns.values()))
    _, first, counts = np.unique(keys, axis=1, return_index=True, return_counts=True)
    distinct = {name: np.ascontiguousarray(array[..., first]) for name, array in columns.items()}
    return distinct | shared | {"count": 1.0 * counts}
