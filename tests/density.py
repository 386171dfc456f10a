"""The Python log density on flat coordinates, and the matching parameters of the Stan program."""

import jax
import numpy as np
from scipy.linalg import helmert

from seulab.inference.dtypes import cast_tree
from seulab.inference.protocol import Position
from seulab.model.centring import Centring
from seulab.model.log_density import build_model_data, build_parameterization, compute_log_density
from seulab.model.stan_links import build_deviation_matrix, list_stan_links
from seulab.studies.simulation import simulate_replicates

ALPHAS = (0.1, 3, 150, 1000, 5000)
_compute_log_density = jax.jit(compute_log_density, static_argnums=0)


class FlatDensity:
    """The log density of a study's first data set, as a function of coordinates x batch."""

    def __init__(self, study, dtype=np.float64):
        self.study, self.dtype = study, dtype
        self.parameterization = build_parameterization(study.posterior_spec)
        self.chosen = next(simulate_replicates(study, [1])).chosen
        self.counts = study.posterior_spec.count_choices(self.chosen)
        (self.global_size,), (cell_count, local_size) = self.parameterization.shapes
        self.size = self.global_size + cell_count * local_size
        shape = (cell_count, self.parameterization.effect_count, 1)
        rng = np.random.default_rng(1)
        self.centring = Centring(rng.normal(size=shape), rng.uniform(0, 9, shape))
        if self.parameterization.couples_effects:
            is_other = 1 - np.eye(shape[1])[..., None]
            coupling = rng.normal(0, 0.2, (*shape[:2], *shape[1:])) * is_other
            if self.parameterization.scales_loss_aversion:  # The first effect is then uncoupled.
                coupling[:, 0] = 0
            self.centring = self.centring._replace(coupling=coupling)

    def to_position(self, x):
        local = x[self.global_size :].reshape(*self.parameterization.shapes.local, x.shape[1])
        return Position(x[: self.global_size], local)

    def evaluate(self, x):
        """Evaluate without leaving JAX, so that the result can be differentiated."""
        model_data = build_model_data(self.study.posterior_spec)
        counts = np.repeat(self.counts[..., None] * 1.0, x.shape[1], axis=-1)
        centring = jax.tree.map(lambda array: array.repeat(x.shape[1], axis=-1), self.centring)
        arguments = cast_tree((counts, centring, model_data), self.dtype)
        return _compute_log_density(
            self.parameterization, self.to_position(x.astype(self.dtype)), *arguments
        )

    def __call__(self, x):
        return jax.tree.map(np.asarray, self.evaluate(x))

    def draw_points(self):
        """Return a random point for each of `ALPHAS`, as alpha or as the cells' median."""
        x = np.random.default_rng(2).normal(size=(self.size, len(ALPHAS)))
        name = "gamma0" if self.study.spec.hierarchical else "alpha"
        prior = getattr(self.study.priors, name)
        if not prior.is_fixed:
            scores = (np.log(ALPHAS) - prior.location) / prior.scale
            self.parameterization.split(self.to_position(x))[name][0] = scores
        return x


def add_beta(values):
    return values | {"beta": np.insert(values["contrasts"], 0, 0, axis=1)}


def to_stan_parameters(study, info, data):
    """Return the Stan program's parameters for `data`, each with a last axis over the batch."""
    model, values = study.posterior_spec, add_beta(info.values)
    empty, basis = values["delta"][:0], helmert(model.problems.K).T
    beta_free = np.einsum("jkdn,kf->jdfn", values["beta"], basis)
    result = {"increments": values["delta"], "inner": empty, "beta_free": beta_free}
    utility = np.insert(np.cumsum(values["delta"], axis=0), 0, 0, axis=0)
    if data["rotated"]:
        direction = basis.T @ utility
        normal = np.eye(len(direction))[-1][:, None] - direction / np.linalg.norm(direction, axis=0)
        projection = (beta_free * normal).sum(axis=2, keepdims=True)
        result["beta_free"] = beta_free - normal * projection / normal[-1]
    if data["unordered"]:
        result["inner"] = np.arcsinh(2 * utility[1:-1] - 1)
    if data["unordered"] or data["is_delta_fixed"]:
        result["increments"] = np.ones_like(utility[:1])
    return result | to_link_parameters(model, values, info.effects, data)


def to_link_parameters(model, values, effects, data):
    """Return the Stan program's intercepts, coefficients, SDs and random effects."""
    n, starts = values["delta"].shape[-1], build_parameterization(model).effect_starts
    intercept, coefficient = np.zeros((data["E"], n)), np.zeros((data["P"], data["E"], n))
    sds, subject_effects, interaction_scores = [], [], []
    for link, parameter, regression, entries, terms, _ in list_stan_links(model):
        inverse = np.linalg.inv(build_deviation_matrix(link, model.sizes))
        width = len(inverse)
        intercept[entries] = inverse @ get_linked_intercept(link, parameter, values).reshape(-1, n)
        if regression.has_terms:
            coefficient[terms, entries] = inverse @ values[link.coefficient.name]
        sds += [values[sd.name] for sd in regression.sd_parameters]
        if not regression.has_subject_effects:
            continue
        scores, sd = effects.score[:, starts[link.name] :], values[link.subject_sd.name]
        subject_scores = scores[:, :width]
        if link.name == "beta":  # Python's scores are in a basis that rotates with the utilities.
            cells = inverse @ values["beta_cell"].reshape(-1, width, n) - intercept[entries]
            cells -= np.tensordot(data["X"][: data["J"]], coefficient[:, entries], axes=1)
            subject_scores = model.blocks.average_cells(cells) / sd
        location = intercept[entries] + np.tensordot(data["subject_X"], coefficient[:, entries], 1)
        is_centred = data["centred"][len(subject_effects)]
        subject_effects += np.unstack(
            location + sd * subject_scores if is_centred else subject_scores, axis=1
        )
        if regression.has_interaction:
            rows = scores[:, width : width * (1 + model.sizes["block_row"])]
            cells = model.blocks.to_cells(rows.reshape(len(rows), -1, width, n))
            interaction_scores += np.unstack(cells, axis=1)
    centred_coefficient = coefficient - data["coefficient_location"][..., None]
    scores = np.einsum(
        "pq,qen->epn", np.linalg.pinv(data["coefficient_factor"]), centred_coefficient
    )
    return {
        "free_intercept": intercept[data["free_intercept_index"] - 1],
        "coefficient_score": scores.reshape(-1, n)[data["coefficient_index"] - 1],
        "free_sd": np.reshape(sds, (-1, n))[data["free_sd_index"] - 1],
        "subject_effect": np.reshape(subject_effects, (-1, data["subject_count"], n)),
        "interaction_score": np.reshape(interaction_scores, (-1, data["J"], n)),
    }


def get_linked_intercept(link, parameter, values):
    """Return the population's value on the scale of the link's deviations."""
    match link.name:
        case "alpha":
            return values.get("gamma0", values["log_alpha"])
        case "omega" | "kappa":
            return values["log_omega"] - (link.name == "kappa") * values["log_alpha"]
        case "beta":
            return values["contrasts"]
        case "delta":
            return np.log(values["delta"][1:] / values["delta"][0])
    return parameter.prior.apply_link(values[parameter.name])
