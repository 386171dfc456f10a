"""seulab's model in PyMC, from the plain arrays of `peers/nutpie_export.py`.

Each `Deterministic` has the name of the seulab parameter that it reports.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

INVERSE_LINKS = {"normal": pt.as_tensor, "lognormal": pt.exp, "logit-normal": pt.sigmoid}
#: Odds are limited to the exponential of this, which prevents overflow. Any lapse rate is larger.
MAX_LOG_ODDS = 300


def build_model(spec, observations, centred_links):
    """Return the model. The subject effects of `centred_links` are centred; all others are not."""
    with pm.Model() as model:
        data = {name: pm.Data(name, array) for name, array in observations.items()}
        cells = {
            name: add_parameter(name, link, spec, name in centred_links)
            for name, link in spec["links"].items()
        }
        if "curvature" in cells:
            eta = compute_amount_eta(spec, cells)
        else:
            eta = compute_ordinal_eta(spec, cells)
        values = pt.exp(cells["alpha"]) * (eta - 0.5)
        if "kappa" in cells:  # Menus of lotteries only index a second copy of the alternatives.
            pm.Deterministic("log_omega", cells["alpha"] + pt.log(cells["kappa"]))
            values = pt.concatenate([values, cells["kappa"] * values], axis=1)
        if "option_counts" in data:
            log_lik = compute_count_log_likelihood(spec, data, values)
        else:
            log_lik = compute_trial_log_likelihood(data, cells, values)
        pm.Deterministic("log_lik", log_lik)
        pm.Potential("likelihood", log_lik)
    return model


def add_parameter(name, link, spec, is_centred):
    """Add a parameter and its regression; return its values as cells (or 1) x entries."""
    basis = link["basis"]
    if name == "delta":
        delta = pm.Dirichlet("simplex", np.full(len(basis), link["concentration"]))
        intercept, constrain = pt.log(delta) @ basis, lambda x: pt.special.softmax(x @ basis.T, -1)
        population = delta[None]
    else:
        intercept = pm.Normal(f"{name}_intercept", *link["prior"], shape=link["shape"])

        def constrain(linked):
            return linked @ basis.T if name == "beta" else INVERSE_LINKS[link["family"]](linked)

        population = constrain(intercept)
    pm.Deterministic(link["intercept_name"], population)
    if not link["cell_name"]:
        return population
    return pm.Deterministic(
        link["cell_name"], constrain(add_regression(name, link, spec, intercept, is_centred))
    )


def add_regression(name, link, spec, intercept, is_centred):
    """Return each cell's value on the link scale."""
    linked, width, subject = intercept, link["shape"][1], spec["cell_subject"]
    sds = [pm.Deterministic(n, pm.HalfNormal(f"{n}_raw", scale)) for n, scale in link["sd_priors"]]
    if sds:
        shape = subject.max() + 1, width
        if is_centred:
            linked = pm.Normal(f"{name}_subject", intercept, sds[0], shape=shape)
        else:
            linked = intercept + sds[0] * pm.Normal(f"{name}_subject", shape=shape)
        if shape[0] < len(subject):
            linked = linked[subject]
    if len(sds) > 1:
        linked += sds[1] * pm.Normal(f"{name}_interaction", shape=(len(subject), width))
    if term_count := link["X"].shape[1]:
        scores = pm.Normal(f"{name}_coefficient_score", shape=(term_count, width))
        coefficients = link["coefficient_factor"] @ scores
        pm.Deterministic(link["coefficient_name"], coefficients @ link["to_deviations"].T)
        linked += link["X"] @ coefficients
    return linked


def compute_ordinal_eta(spec, cells):
    """Return cells x alternatives: expected utilities under beliefs, then under stated odds."""
    features, lotteries = spec["features"], spec["lotteries"]
    contrast_count, parts = lotteries.shape[1] - 1, []
    utilities = pt.cumsum(cells["delta"], axis=1) if contrast_count > 1 else pt.ones((1, 1))
    if len(features):
        logits = cells["beta"].reshape((-1, features.shape[1])) @ features.T
        shape = cells["beta"].type.shape[0], contrast_count, len(features)
        odds = pt.exp(logits).reshape(shape)
        parts.append((odds * utilities[..., None]).sum(axis=1) / (1 + odds.sum(axis=1)))
    if len(lotteries):
        parts.append(utilities @ lotteries[:, 1:].T)
    cell_count = len(spec["cell_subject"])
    return pt.concatenate([pt.broadcast_to(x, (cell_count, x.shape[1])) for x in parts], axis=1)


def compute_amount_eta(spec, cells):
    """Return cells x lotteries: rank-dependent power utilities, up to a constant per cell."""
    amounts, row = spec["amounts"][:, None], {name: x.T for name, x in cells.items()}
    sizes = np.abs(amounts) / np.abs(amounts).max()
    utilities = np.sign(amounts) * pt.exp(row["curvature"] * np.log(np.where(sizes, sizes, 1)))
    if "loss_aversion" in row:
        utilities *= pt.where(amounts < 0, row["loss_aversion"], 1)
    utilities /= utilities[-1] - utilities[0]
    indices = spec["amount_index"].T
    outcomes, is_gain = [utilities[index] for index in indices], amounts[indices] > 0
    eta = outcomes[0]
    for k, better in enumerate(spec["upper_tails"].T[..., None]):
        if "ambiguity_aversion" in row:
            hidden = spec["ambiguity"][:, None] * (better > 0) * (better < 1)
            better = pt.clip(better - row["ambiguity_aversion"] * hidden / 2, 0, 1)
        step = outcomes[k + 1] - outcomes[k]
        if "weighting" not in row and "loss_weighting" not in row:
            eta += better * step
            continue
        gain_step = outcomes[k + 1] * is_gain[k + 1] - outcomes[k] * is_gain[k]
        if "weighting" in row:
            eta += compute_prelec_weight(better, row["weighting"]) * gain_step
        if "loss_weighting" in row:
            eta += (1 - compute_prelec_weight(1 - better, row["loss_weighting"])) * (
                step - gain_step
            )
    return eta.T


def compute_prelec_weight(p, exponent):
    is_uncertain = (p > 0) & (p < 1)
    log_surprisal = pt.log(-pt.log(pt.where(is_uncertain, p, 0.5)))
    return pt.where(is_uncertain, pt.exp(-pt.exp(exponent * log_surprisal)), p)


def compute_count_log_likelihood(spec, data, values):
    """A plain softmax: one exponential per option, and one logarithm per distinct menu."""
    weights, log_lik = pt.exp(values).ravel(), (data["option_counts"] * values).sum()
    if "membership" in spec:  # On one cell's options, a matrix product is faster than gathers.
        return log_lik - (spec["menu_counts"] * pt.log(spec["membership"] @ weights)).sum()
    for options, counts in spec["menus_by_size"]:
        log_lik -= (counts * pt.log(sum(weights[slot] for slot in options))).sum()
    return log_lik


def compute_trial_log_likelihood(data, cells, values):
    """Sum over distinct trials. Each column of `option` is a menu, with the chosen slot first."""

    def gather_cells(name, index="cell"):
        column = cells[name][:, 0]
        return column[0] if column.type.shape == (1,) else column[data[index]]

    slot_count = len(data["option"].get_value())
    logits = [values.ravel()[data["option"][slot]] for slot in range(slot_count)]
    if "position_bias" in cells:
        biases = cells["position_bias"]
        biases = pt.concatenate([pt.zeros_like(biases[:, :1]), biases], axis=1).ravel()
        logits = [logit + biases[data["position"][slot]] for slot, logit in enumerate(logits)]
    odds = [pt.exp(pt.minimum(logit - logits[0], MAX_LOG_ODDS)) for logit in logits[1:]]
    p = 1 / (1 + odds[0] + sum(x * (data["size"] > slot) for slot, x in enumerate(odds[1:], 2)))
    lapse = gather_cells("lapse")
    p = (1 - lapse) * p + lapse / data["size"]
    if "showing" in data:
        rho = gather_cells("repeat_correlation")
        p = ((1 - rho) * p + rho * data["previous_count"]) / (1 - rho + rho * data["showing"])
    elif "menu_count" in data:  # Showings are exchangeable: the urn is a Dirichlet-multinomial.
        weight = (1 / gather_cells("repeat_correlation") - 1) * p
        total = 1 / gather_cells("repeat_correlation", "menu_cell") - 1
        return compute_log_rising_factorial(weight, data["count"]).sum() - (
            compute_log_rising_factorial(total, data["menu_count"]).sum()
        )
    return (data["count"] * pt.log(p)).sum()


def compute_log_rising_factorial(start, length):
    return pt.gammaln(start + length) - pt.gammaln(start)
