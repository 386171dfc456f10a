"""Draw a study's truths from a pilot's `Population`: one posterior draw, and new subjects."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.data.cell_layout import CellLayout
from seulab.data.standardization import FeatureScaling
from seulab.model import curves, registry
from seulab.model.components.link import Link, LogLink
from seulab.model.components.power_utility import PowerUtility
from seulab.model.components.regression import Regression
from seulab.model.components.sensitivity import ALPHA_LINK
from seulab.model.components.softmax_beliefs import BETA_LINK
from seulab.model.posterior_spec import PosteriorSpec
from seulab.model.priors import Truth
from seulab.model.simulation import BatchSampler, draw_parameters
from seulab.studies.population import LinkDraws, Population, list_term_keys

#: The keys of `truth` that set the distribution of another key's values.
_SCALE_KEYS = {"beta_sd": "beta", "delta_concentration": "delta"}
#: The links whose parameters determine the utility of an amount.
_UTILITY_LINK_NAMES = "curvature", "loss_aversion"


def draw_population_truths(
    population: Population,
    generator: PosteriorSpec,
    sampler: BatchSampler,
    truth: Truth,
    scaling: FeatureScaling | None,
) -> dict[str, FloatArray]:
    """Draw as `draw_parameters` does, from `population` for the keys that `truth` does not set."""
    indices = draw_indices(sampler, "pilot", population.draw_count)
    sources = _convert_to_sources(population, generator, sampler, truth, scaling, indices)
    prior_values = draw_parameters(generator, sampler)
    for key, source in sources.items():
        if key == "beta":  # Choices do not inform the mean over consequences.
            sources[key] = source + prior_values[key].mean(axis=1, keepdims=True)
        elif np.isnan(source).any():
            sources[key] = np.where(
                np.isnan(source), prior_values[key].reshape(source.shape), source
            )
    values = draw_parameters(generator, replace(sampler, sources={**sampler.sources, **sources}))
    if PowerUtility.name in population.components:
        _rescale_sensitivity(values, population, generator, sampler, sources, indices)
    return values


def list_uninformed_keys(
    population: Population,
    generator: PosteriorSpec,
    sampler: BatchSampler,
    truth: Truth,
    scaling: FeatureScaling | None,
) -> tuple[str, ...]:
    """Return the keys that `draw_population_truths` takes wholly or partly from the priors."""
    indices = np.zeros(len(sampler.replicates), int)
    sources = _convert_to_sources(population, generator, sampler, truth, scaling, indices)
    informed = {key for key, source in sources.items() if not np.isnan(source).any()}
    excluded = {*informed, *_list_overridden_keys(truth), *generator.spec.fixed}
    return tuple(key for key in _list_drawn_keys(generator) if key not in excluded)


def draw_indices(sampler: BatchSampler, stream: str, count: int, *shape: int) -> IntArray:
    """Draw indices below `count`, with a last axis over the batch."""
    return (sampler.draw_uniform(stream, *shape) * count).astype(int)


def _list_drawn_keys(generator: PosteriorSpec) -> list[str]:
    """Return the keys whose values `draw_parameters` takes from its sampler's sources."""
    parameters = generator.parameter_index.parameters
    return [p.name for p in parameters if p.prior or p.name in _SCALE_KEYS.values()]


def _list_overridden_keys(truth: Truth) -> set[str]:
    return {_SCALE_KEYS.get(key, key) for key, value in truth if value is not None}


def _convert_to_sources(
    population: Population,
    generator: PosteriorSpec,
    sampler: BatchSampler,
    truth: Truth,
    scaling: FeatureScaling | None,
    indices: IntArray,
) -> dict[str, FloatArray]:
    """Return the sampler's source for each key that the pilot informs and `truth` does not set."""
    sources: dict[str, FloatArray] = {}
    overridden_keys = _list_overridden_keys(truth)
    for name, draws in population.convert_links(generator, scaling, indices).items():
        link = registry.LINKS[name]
        regression = generator.spec.get_regression(name) or Regression(link)
        intercept, sds = _select_effects(regression, draws, generator, sampler)
        sources |= sds
        if regression.has_terms:
            coefficients = _select_coefficients(link, draws, generator, sampler)
            sources[link.coefficient.name] = coefficients.reshape(-1, len(indices))
            if link is ALPHA_LINK and link.coefficient.name not in overridden_keys:
                # A preset does not centre its indicators.
                means = generator.design_matrices[name].cell_values.mean(axis=0)
                intercept = intercept - means @ np.nan_to_num(coefficients[: len(means), 0])
        sources |= _name_intercept(link, intercept)
    keys = set(_list_drawn_keys(generator)) - overridden_keys
    return {key: source for key, source in sources.items() if key in keys}


def _select_effects(
    regression: Regression, draws: LinkDraws, generator: PosteriorSpec, sampler: BatchSampler
) -> tuple[FloatArray, dict[str, FloatArray]]:
    """Return the intercept's rows, and the SD by key of each of the design's random effects.

    A design with one subject has no effect for that subject, so the intercept includes one.
    """
    link, cell_count = regression.link, generator.problems.cell_count
    layout = CellLayout.find(generator.problems)
    subject_sd, interaction_sd = draws.subject_sd, draws.interaction_sd
    if link is BETA_LINK and generator.spec.cell_beta:
        rows = _draw_subjects(link, draws, sampler, int(layout.subject.max()) + 1)
        return rows[layout.subject], {}
    if layout.has_subjects or (cell_count == 1 and regression.has_subject_effects):
        if not regression.has_interaction and (subject_sd is not None or cell_count == 1):
            subject_sd = _combine_sds(subject_sd, interaction_sd)
        intercept = draws.intercept.mean(axis=0, keepdims=True)
    else:
        if regression.has_subject_effects:  # They are those of the subject's conditions.
            draws = draws._replace(interaction_sd=None)
        intercept = _draw_subjects(link, draws, sampler, 1, cell_count)
        subject_sd = interaction_sd
    sds = {link.subject_sd.name: subject_sd, link.interaction_sd.name: interaction_sd}
    return intercept, {key: sd for key, sd in sds.items() if sd is not None}


def _combine_sds(first: FloatArray | None, second: FloatArray | None) -> FloatArray | None:
    """Return the SD of the sum of two effects, either of which may be absent."""
    if first is None or second is None:
        return second if first is None else first
    return np.asarray(np.hypot(first, second))


def _draw_subjects(
    link: Link, draws: LinkDraws, sampler: BatchSampler, count: int, condition_count: int = 1
) -> FloatArray:
    """Return a row for each of `count` new subjects: a mean over `condition_count` conditions."""
    stream, intercept = f"pilot_{link.name}", draws.intercept
    if len(intercept) > 1:  # The subjects have no common distribution, so they are resampled.
        rows = draw_indices(sampler, stream, len(intercept), count)
        return np.moveaxis(intercept[rows, ..., np.arange(rows.shape[-1])], 1, -1)
    interaction_sd = draws.interaction_sd
    mean_sd = None if interaction_sd is None else interaction_sd / np.sqrt(condition_count)
    if (sd := _combine_sds(draws.subject_sd, mean_sd)) is None:
        return intercept.repeat(count, axis=0)
    scores = link.draw_deviations(partial(sampler.draw_normal, stream), count, sampler.sizes)
    bounds = {x.name: term.subject_bounds for term in registry.VALUE_TERMS for x in term.links}
    regression = Regression(link, bounds=bounds.get(link.name))
    return np.asarray(regression.compute_cell_values(intercept, sd * scores))


def _select_coefficients(
    link: Link, draws: LinkDraws, generator: PosteriorSpec, sampler: BatchSampler
) -> FloatArray:
    """Return terms x entries x batch, in the design's units. A term that the pilot lacks is NaN."""
    keys, scales = list_term_keys(generator, link), generator.design_matrices[link.name].scales
    shape = link.get_entry_count(sampler.sizes), len(sampler.replicates)
    missing = np.full(shape, np.nan)
    rows = [draws.coefficients.get(key, missing).reshape(shape) for key in keys]
    return np.asarray(scales[:, None, None] * np.reshape(rows, (len(keys), *shape)))


def _name_intercept(link: Link, rows: FloatArray) -> dict[str, FloatArray]:
    """Return the value that the sampler reads under each of the intercept's keys."""
    if link is BETA_LINK:
        beta = np.concatenate([np.zeros_like(rows[:, :1]), rows], axis=1)
        return {link.name: beta - beta.mean(axis=1, keepdims=True)}
    if isinstance(link, LogLink):
        return {link.intercept_name: rows} | {link.name: np.exp(rows)}
    return {link.name: rows[0]}


def _rescale_sensitivity(
    values: dict[str, FloatArray],
    population: Population,
    generator: PosteriorSpec,
    sampler: BatchSampler,
    sources: Mapping[str, FloatArray],
    indices: IntArray,
) -> None:
    """Put the sensitivities that came from the pilot on the scale of the design's amounts.

    Eta is utility over u(largest) - u(smallest). So a subject makes the same choices between the
    same lotteries only if alpha is proportional to that range, under the subject's own utility.
    """
    assert population.amounts is not None
    pilot_ends, ends = population.amounts, generator.problems.distinct_amounts[[0, -1]]
    if np.array_equal(ends, pilot_ends):
        return
    layout = CellLayout.find(generator.problems)
    subject_count, typical, by_cell = int(layout.subject.max()) + 1, {}, {}
    for name in _UTILITY_LINK_NAMES:
        link = registry.LINKS[name]
        if name in values:
            typical[name], by_cell[name] = values[name], link.get_values(values)
        elif name in population.links:  # A design without losses has no loss aversion.
            draws = population.links[name].select_draws(indices)
            by_cell[name] = _draw_subjects(link, draws, sampler, subject_count)[layout.subject]
            typical[name] = draws.intercept if layout.has_subjects else by_cell[name][0]

    def compute_shift(parameters: Mapping[str, FloatArray]) -> FloatArray:
        return _compute_log_range(ends, parameters) - _compute_log_range(pilot_ends, parameters)

    shift = compute_shift(typical)
    if sources.keys() & {"alpha", "gamma0"}:
        if generator.spec.hierarchical:
            # One shift for all of a subject's conditions leaves their ratio at exp(gamma).
            sums = np.zeros((subject_count, len(indices)))
            np.add.at(sums, layout.subject, compute_shift(by_cell))
            means = sums / np.bincount(layout.subject)[:, None]
            values["log_alpha"] = values["log_alpha"] + means[layout.subject]
            values["gamma0"] = values["gamma0"] + shift[0]
        else:
            values["log_alpha"] = values["log_alpha"] + shift
    is_proportional = generator.spec.omega == "proportional"
    if ("alpha" if is_proportional else "omega") in sources:
        values["log_omega"] = values["log_omega"] + shift


def _compute_log_range(ends: FloatArray, parameters: Mapping[str, FloatArray]) -> FloatArray:
    """Return rows x batch of log(u(largest) - u(smallest)), for the amounts `ends`."""
    # In any other unit than their own, a high curvature would lose the utilities to rounding.
    unit = np.abs(ends).max()
    utilities = curves.compute_utilities(ends / unit, parameters)
    log_range = np.log(utilities[:, 1] - utilities[:, 0])
    return np.asarray(log_range + parameters["curvature"] * np.log(unit))
