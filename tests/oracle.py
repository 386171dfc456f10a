"""The model as it is defined, problem by problem, and importance sampling from the prior.

This shares no code with the package's aggregated, vectorised form, which it checks. Of a study's
`posterior_spec` it reads the data, the priors, and which terms and effects exist.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_softmax, logit, softmax

from seulab.model import registry

#: Each prior's link function and its inverse.
_LINK_FUNCTIONS = {
    "normal": (np.asarray, np.asarray),
    "lognormal": (np.log, np.exp),
    "logit-normal": (logit, expit),
}
_PUBLISHED_NAMES = {
    "alpha_coefficient": "gamma",
    "alpha_subject_sd": "sigma",
    "delta_subject_sd": "tau",
}


class Showing(NamedTuple):
    """One problem, as a choice term sees it."""

    menu: list[int]
    #: Each alternative's position, from 0, if the data have positions.
    positions: np.ndarray | None
    #: The pool index of the choice in each earlier showing: one, or one per draw.
    earlier_choices: list


def apply_position_bias(log_probabilities, values, showing):
    biases = np.insert(values["position_bias"], 0, 0, axis=0)
    return log_softmax(log_probabilities + biases[showing.positions], axis=0)


def apply_lapse(log_probabilities, values, showing):
    lapse = values["lapse"]
    return np.log((1 - lapse) * np.exp(log_probabilities) + lapse / len(showing.menu))


def apply_repeat_correlation(log_probabilities, values, showing):
    rho, (menu, _, earlier) = values["repeat_correlation"], showing
    counts = [sum((x == member for x in earlier), 0 * rho) / menu.count(member) for member in menu]
    with np.errstate(divide="ignore"):
        log_weights = np.logaddexp(np.log1p(-rho) + log_probabilities, np.log(rho * counts))
    return log_weights - np.log(1 - rho + rho * len(earlier))


#: The definition of each choice term on one menu's alternatives x draws, in the order of use.
CHOICE_TERMS = {
    "position_bias": apply_position_bias,
    "lapse": apply_lapse,
    "repeat_correlation": apply_repeat_correlation,
}


def get_name(link, suffix):
    return _PUBLISHED_NAMES.get(f"{link}_{suffix}", f"{link}_{suffix}")


def compute_predictors(model, link):
    """Return cells x terms and problems x terms. A term is 0 in the one that it is not in."""
    problems, matrix = model.problems, model.design_matrices[link]
    by_cell = np.zeros((problems.cell_count, len(matrix.terms)))
    by_problem = np.zeros((len(problems.sizes), len(matrix.terms)))
    if link == "alpha" and matrix.cell_values is problems.predictors:  # The published hierarchy.
        return problems.predictors, by_problem
    for index, (name, level) in enumerate(matrix.terms):
        variable = problems.sizes if name == "menu_size" else model.trials.variables[name]
        column = 1.0 * (variable if level is None else variable.labels == level)
        cell_sets = [set(column[problems.cell == cell]) for cell in range(problems.cell_count)]
        target = by_problem
        if all(len(cell_set) == 1 for cell_set in cell_sets):
            column, target = np.array([cell_set.pop() for cell_set in cell_sets]), by_cell
        target[:, index] = (column - column.mean()) / (column.std() if level is None else 1)
    return by_cell, by_problem


def shift_value(link, value, deviation):
    """Add `deviation` to a parameter on its link scale. Beta's value is its contrasts."""
    if link == "delta":
        return softmax(np.log(value) + np.insert(deviation, 0, 0, axis=-2), axis=-2)
    if link in ("alpha", "omega", "kappa", "beta"):  # Sensitivities are stored as logarithms.
        return value + deviation
    apply_link, invert_link = _LINK_FUNCTIONS[registry.PARAMETERS[link].prior.name]
    return invert_link(apply_link(value) + deviation)


def list_term_parameters(model):
    return [parameter for term in model.spec.terms for parameter in term.parameters]


def get_deviation_shape(model, link):
    K, D = model.problems.K, model.problems.D
    if link in ("beta", "delta"):
        return (K - 1, D) if link == "beta" else (K - 2,)
    return registry.PARAMETERS[link].get_shape(model.sizes)


def compute_trial_values(model, values, problem, predictors):
    """Return the value of each link on one problem. `predictors` are the trial-level ones."""
    cell = model.problems.cell[problem]
    beta = values["beta"][cell if model.spec.cell_beta else 0]
    result = {
        "alpha": values["log_alpha"][cell if model.spec.hierarchical else 0],
        "beta": beta[1:] - beta[0],
        "delta": values["delta"],
        **{parameter.name: values[parameter.name] for parameter in list_term_parameters(model)},
    }
    result |= {link: values[f"{link}_cell"][cell] for link in result if f"{link}_cell" in values}
    if model.spec.omega == "free":
        result["omega"] = values["log_omega"][0]
    if model.spec.omega == "proportional":
        result["kappa"] = values["log_omega"][0] - values["log_alpha"][0]
    for link, matrix in predictors.items():
        coefficients = values[get_name(link, "coefficient")]
        deviation = np.tensordot(matrix[problem], coefficients, axes=1)
        shape = *get_deviation_shape(model, link), -1
        result[link] = shift_value(link, result[link], deviation.reshape(shape))
    if "kappa" in result:
        result["omega"] = result["alpha"] + result["kappa"]
    return result


#: Each weighting function, for a p strictly between 0 and 1.
WEIGHTING_FUNCTIONS = {
    "prelec_weighting": lambda p, g: np.exp(-((-np.log(p)) ** g)),
    "tk_weighting": lambda p, g: p**g / (p**g + (1 - p) ** g) ** (1 / g),
}


def compute_weight(model, values, p, name):
    if name not in values:
        return p
    (function,) = (f for key, f in WEIGHTING_FUNCTIONS.items() if key in model.spec.include)
    is_inner = (p > 1e-14) & (p < 1 - 1e-14)
    return np.where(is_inner, function(np.where(is_inner, p, 0.5), values[name]), p)


def compute_power_utility(amount, values):
    size = abs(amount / 100) ** values["curvature"]  # The unit avoids overflow, and cancels.
    return size if amount >= 0 else -values.get("loss_aversion", 1) * size


def scale_to_table(problems, values, utility):
    offered = problems.amounts[[m - problems.R for m in problems.members if m >= problems.R]]
    low, high = (compute_power_utility(x, values) for x in (offered.min(), offered.max()))
    return (utility - low) / (high - low)


def compute_lottery_value(model, values, index, utilities):
    """Sum each outcome's utility times its decision weight. Ordinal outcomes count as gains."""
    problems = model.problems
    amounts = problems.amounts[index] if "curvature" in values else np.arange(problems.K)
    chances = defaultdict(float)
    for amount, probability in zip(amounts, problems.lotteries[index], strict=True):
        if probability:
            chances[amount] += probability
    if "ambiguity_aversion" in values and problems.ambiguity[index]:
        worse, better = sorted(chances)
        shift = values["ambiguity_aversion"] * problems.ambiguity[index] / 2
        chances[better] = np.clip(chances[better] - shift, 0, 1)
        chances[worse] = 1 - chances[better]
    total = 0
    for amount, probability in chances.items():
        sign, name = (1, "weighting") if amount >= 0 else (-1, "loss_weighting")
        beyond = sum(p for other, p in chances.items() if sign * other > sign * amount)
        weight = compute_weight(model, values, beyond + probability, name)
        weight = weight - compute_weight(model, values, beyond, name)
        is_power = "curvature" in values
        total += weight * (compute_power_utility(amount, values) if is_power else utilities[amount])
    return scale_to_table(problems, values, total) if "curvature" in values else total


def compute_softmax(model, values, menu):
    """Return the log choice probabilities before any choice term, as alternatives x draws."""
    problems, utility = model.problems, np.insert(np.cumsum(values["delta"], axis=0), 0, 0, axis=0)
    if "curvature" in values:
        utility = np.array([compute_power_utility(x, values) for x in problems.amounts[0]])
        utility = scale_to_table(problems, values, utility)
    eta = []
    for member in menu:
        if member < problems.R:
            logits = np.einsum("kdn,d->kn", values["beta"], problems.features[member])
            eta.append((softmax(np.insert(logits, 0, 0, axis=0), axis=0) * utility).sum(axis=0))
        else:
            eta.append(compute_lottery_value(model, values, member - problems.R, utility))
    uses_omega = "omega" in values and min(menu) >= problems.R
    return log_softmax(np.exp(values["omega" if uses_omega else "alpha"]) * np.array(eta), axis=0)


def iterate_log_probabilities(study, values, chosen=None):
    """Yield each problem's index and its alternatives x draws, in the order of the trials.

    `chosen` is per problem, or problems x draws. Without it, every showing is a first one.
    """
    model = study.posterior_spec
    problems, variables, position = model.problems, model.trials.variables, model.trials.position
    predictors = {
        regression.link.name: compute_predictors(model, regression.link.name)[1]
        for regression in model.spec.regressions
        if regression.has_trial_terms
    }
    ids = [variables[name].indices for name in ("subject", "condition") if name in variables]
    menus, histories = problems.menus, defaultdict(list)
    for problem in np.argsort(variables.get("trial", np.zeros(len(menus))), kind="stable"):
        menu, start = menus[problem], problems.starts[problem]
        trial_values = compute_trial_values(model, values, problem, predictors)
        log_probabilities = compute_softmax(model, trial_values, menu)
        history = histories[problems.cell[problem], *(x[problem] for x in ids), *sorted(menu)]
        showing = Showing(menu, position and position.indices[start : start + len(menu)], history)
        for name in (name for name in CHOICE_TERMS if name in model.spec.include):
            log_probabilities = CHOICE_TERMS[name](log_probabilities, trial_values, showing)
        yield problem, log_probabilities
        if chosen is not None:
            history.append(np.array(menu)[chosen[problem]])


def compute_log_likelihood(study, values, chosen):
    """Return the log-likelihood of each draw of `values`."""
    return sum(
        log_probabilities[chosen[problem], np.arange(log_probabilities.shape[1])]
        for problem, log_probabilities in iterate_log_probabilities(study, values, chosen)
    )


def draw_prior(study, n, rng):
    model = study.posterior_spec
    problems, priors, spec = model.problems, model.priors, model.spec

    def draw_normal(name, *shape):
        prior = getattr(priors, name)
        return rng.normal(prior.location, prior.scale, (*shape, n))

    K, beta_count = problems.K, problems.cell_count if spec.cell_beta else 1
    values = {
        "beta": rng.normal(0, priors.beta_sd, (beta_count, K, problems.D, n)),
        "delta": rng.dirichlet([priors.delta_concentration] * model.sizes["increment"], n).T,
        "log_alpha": draw_normal("alpha", 1),
    }
    if priors.delta is not None:
        values["delta"] = np.outer(priors.delta, np.ones(n)) / sum(priors.delta)
    if spec.hierarchical:
        values["gamma0"] = draw_normal("gamma0")
    if spec.omega == "free":
        values["log_omega"] = draw_normal("omega", 1)
    if spec.omega == "proportional":
        values["log_omega"] = values["log_alpha"] + draw_normal("kappa", 1)
    for parameter in list_term_parameters(model):
        linked = draw_normal(parameter.name, *parameter.get_shape(model.sizes))
        values[parameter.name] = _LINK_FUNCTIONS[parameter.prior.name][1](linked)
    for regression in spec.regressions:
        values |= draw_regression(study, regression, values, rng)
    return values


def draw_regression(study, regression, values, rng):
    """Draw one link's coefficients, SDs and cell values, around its intercept in `values`."""
    model, link, n = study.posterior_spec, regression.link.name, values["delta"].shape[-1]
    shape, cells = get_deviation_shape(model, link), np.arange(model.problems.cell_count)
    is_contrast, result = link in ("beta", "delta"), {}

    def draw_deviations(count):
        """Each row of beta, and each log increment, gets its own standard normal effect."""
        if not is_contrast:
            return rng.normal(size=(count, *shape, n))
        rows = rng.normal(size=(count, shape[0] + 1, *shape[1:], n))
        return rows[:, 1:] - rows[:, :1]

    levels = {}
    if regression.has_subject_effects:
        subject = model.problems.get_factor("subject")
        is_paired = study.is_default and subject and len(subject.levels) > 1
        levels[get_name(link, "subject_sd")] = subject.indices if is_paired else cells
    if regression.has_interaction:
        levels[get_name(link, "interaction_sd")] = cells
    for name in levels:
        prior = getattr(model.priors, name)
        result[name] = np.abs(rng.normal(prior.location, prior.scale, n))
    deviations = np.zeros((len(cells), *shape, n))
    if regression.has_terms:
        terms, name = model.design_matrices[link].terms, get_name(link, "coefficient")
        predictors, scores = compute_predictors(model, link)[0], draw_deviations(len(terms))
        if predictors is not model.problems.predictors:
            # Each level of a factor has an effect, and a coefficient is relative to the first's.
            for factor in dict.fromkeys(term.variable for term in terms if term.level is not None):
                rows = [term.variable == factor for term in terms]
                scores[rows] = (scores[rows] - draw_deviations(1)) / np.sqrt(2)
        prior = getattr(model.priors, name)
        result[name] = prior.location + prior.scale * scores / np.sqrt(1 + is_contrast)
        deviations += np.tensordot(predictors, result[name], axes=1)
    for name, indices in levels.items():
        deviations += result[name] * draw_deviations(indices.max() + 1)[indices]
    if regression.varies_by_cell and link == "alpha":
        result["log_alpha"] = values["gamma0"] + deviations
    elif regression.varies_by_cell:
        intercept = values["beta"][0, 1:] - values["beta"][0, 0] if link == "beta" else values[link]
        cells = shift_value(link, intercept, deviations)
        if link.endswith("weighting") and "tk_weighting" in model.spec.include and levels:
            low, high = np.minimum(0.28, intercept / 1.5), np.maximum(1.5, intercept * 1.5)
            cells = ((low**8 + cells**8) / (1 + (cells / high) ** 8)) ** (1 / 8)
        result[f"{link}_cell"] = cells
    return result


def draw_weighted_prior(study, chosen, n=150_000):
    """Return rows x draws from the prior, and weights that make them the posterior."""
    values = draw_prior(study, n, np.random.default_rng(0))
    values["log_lik"] = compute_log_likelihood(study, values, chosen)
    return study.parameter_index.stack(values), softmax(values["log_lik"])
