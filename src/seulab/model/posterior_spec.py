"""`PosteriorSpec`: a model with its priors, on given problems; all but the choices."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from seulab.arrays import IntArray
from seulab.data.problems import Problems
from seulab.data.repeats import Repeats
from seulab.data.trials import NO_TRIALS, Trials
from seulab.errors import InputError
from seulab.model.aggregation import Aggregation, aggregate_problems
from seulab.model.blocks import Blocks
from seulab.model.components.base import DesignMatrices
from seulab.model.parameter_index import ParameterIndex
from seulab.model.parameters import DimensionSizes, ParameterValues
from seulab.model.priors import Priors
from seulab.model.spec import ModelSpec
lazy from seulab.model import prediction

#: One fit's draws of every parameter are held in memory.
MAX_PARAMETERS = 150_000
#: Sensitivity is high if alpha, one prior SD up, times sqrt(choices per beta) exceeds this.
_HIGH_SENSITIVITY = 30


@dataclass(frozen=True)
class PosteriorSpec:
    """Everything that determines a posterior except the choices."""

    spec: ModelSpec
    priors: Priors
    problems: Problems
    trials: Trials = NO_TRIALS
    design_matrices: DesignMatrices = field(default_factory=dict)
    #: Each cell's subject, from 0, if subjects are paired across conditions.
    cell_subject: IntArray | None = None

    def __post_init__(self) -> None:
        if self.parameter_index.size > MAX_PARAMETERS:
            raise InputError(
                f"this model would have {self.parameter_index.size:,} parameters; the limit is "
                f"{MAX_PARAMETERS:,}. Use --pooling to share beta or delta, --exclude a component, "
                "or use fewer features"
            )

    @cached_property
    def aggregation(self) -> Aggregation:
        """The problems in the form that the likelihood reads."""
        return aggregate_problems(self.problems, self.spec, self.trials, self.design_matrices)

    @cached_property
    def repeats(self) -> Repeats:
        """The showings of each menu to each subject, whether or not the model reads them."""
        return Repeats.find(self.problems, self.trials)

    @property
    def cell_block(self) -> IntArray:
        """Each cell's block: its subject if subjects are paired, and otherwise its own."""
        if self.cell_subject is None:
            return np.arange(self.problems.cell_count)
        return self.cell_subject

    @cached_property
    def blocks(self) -> Blocks:
        """The cells, by block."""
        return Blocks.build(self.cell_block)

    @cached_property
    def sizes(self) -> DimensionSizes:
        """The length of every dimension that a parameter or a sampler's coordinates can have."""
        K, position = self.problems.K, self.trials.position
        increment_count = 1 if self.spec.has_power_utility else K - 1
        reads_positions = any(term.reads_positions for term in self.spec.terms)
        term_counts = {
            r.link.term_dimension: len(self.design_matrices[r.link.name].terms)
            for r in self.spec.regressions
        }
        return frozendict(
            cell=self.problems.cell_count,
            block=self.blocks.mask.shape[0],
            block_row=self.blocks.mask.shape[1],
            consequence=K,
            contrast=K - 1,
            increment=increment_count,
            increment_contrast=increment_count - 1,
            feature=self.D,
            position=len(position.levels) - 1 if position and reads_positions else 0,
            **term_counts,
        )

    @cached_property
    def parameter_index(self) -> ParameterIndex:
        """The parameters that a fit reports."""
        return ParameterIndex(self.spec, self.sizes)

    @property
    def D(self) -> int:
        """The number of features that affect any choice."""
        return self.problems.D if self.problems.M else 0

    @property
    def has_high_sensitivity(self) -> bool:
        """Whether the prior allows choices so informative that the posterior is far from it."""
        prior = self.priors.gamma0 if self.spec.hierarchical else self.priors.alpha
        beta_count = self.problems.cell_count if self.spec.cell_beta else 1
        choice_count = len(self.problems.sizes) / beta_count
        return math.exp(prior.location + prior.scale) * math.sqrt(choice_count) > _HIGH_SENSITIVITY

    @property
    def has_relabelled_modes(self) -> bool:
        """Whether one shared beta may have modes that differ by a swap of adjacent rows.

        Two consequences of equal utility can swap their rows and change nothing. So a posterior
        that reaches an increment of zero continues at a distant point.
        """
        return (
            self.has_high_sensitivity
            and self.D > 0
            and self.sizes["increment"] > 1
            and not (self.spec.cell_beta or "delta" in self.spec.fixed)
            and not any(map(self.spec.get_regression, ("beta", "delta")))
        )

    def count_choices(self, chosen: IntArray) -> IntArray:
        """Count the `chosen` indices by option, if that is sufficient, or else by slot.

        If the model reads earlier showings, a second row has `ModelState.previous_counts`.
        """
        if self.spec.has_linear_likelihood:
            return self.aggregation.count_options(chosen)
        rows = self.aggregation.count_slots(chosen), self.count_previous(chosen)
        return np.stack([row for row in rows if row is not None])

    def predict(
        self, values: ParameterValues, chosen: IntArray | None = None
    ) -> prediction.Prediction:
        """Return the expected utilities and choice probabilities under each draw of `values`.

        The probabilities are marginal, unless `chosen` gives the choices of the earlier showings:
        one index per problem, or draws x problems.
        """
        return self.build_predictor(chosen)(values)

    def build_predictor(
        self, chosen: IntArray | None
    ) -> Callable[[ParameterValues], prediction.Prediction]:
        """Return `predict` for these `chosen`, whose earlier showings are counted only once."""
        previous = None if chosen is None else self.count_previous(np.atleast_2d(chosen))
        return partial(
            prediction.compute_prediction,
            self.spec,
            menus=self.aggregation.menus,
            previous_counts=None if previous is None else previous.T,
        )

    def count_previous(self, chosen: IntArray) -> IntArray | None:
        """Return `ModelState.previous_counts` on a last axis, if the model reads them."""
        if self.aggregation.menus.history is None:
            return None
        # Each showing is then a distinct menu, so the slots are a permutation of the members.
        return self.repeats.count_previous(chosen)[..., np.argsort(self.aggregation.slot)]
