"""The retry schedule: the warm-up and tuning of each attempt on a data set. It imports no JAX."""

import math
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from seulab.inference.protocol import PosteriorTraits

#: The number of transitions in one kernel call.
SEGMENT_LENGTH = 50


class AdaptationStage(Enum):
    """What is adapted after a warm-up window. Each stage includes those listed before it."""

    STEP_SIZE = auto()
    MASS_MATRIX = auto()
    REPARAMETERIZATION = auto()


class Window(NamedTuple):
    """A part of warm-up."""

    stage: AdaptationStage
    segment_count: int = 1
    inverse_temperature: float = 1.0
    #: A limit below the configuration's, for while the mass matrix is still far from right.
    max_step_count: float = math.inf


class SamplerConfig(NamedTuple):
    """The settings of one attempt."""

    #: With no windows, the attempt extends the chains of the previous one.
    windows: tuple[Window, ...]
    target_acceptance: float
    #: In units of the largest posterior SD after whitening.
    trajectory_length: float
    max_step_count: int
    thinning: int = 1
    #: Below 1, the attempt uses parallel tempering, with new chains.
    min_inverse_temperature: float = 1.0

    @property
    def is_tempered(self) -> bool:
        """Whether the attempt uses parallel tempering."""
        return self.min_inverse_temperature < 1

    def count_iterations(self, draw_count: int) -> int:
        """Return the transitions of one chain that retains `draw_count` draws, with warm-up."""
        segment_count = sum(window.segment_count for window in self.windows)
        return segment_count * SEGMENT_LENGTH + draw_count * self.thinning


type Schedule = tuple[SamplerConfig, ...]

_MASS_MATRIX_WINDOW = Window(AdaptationStage.MASS_MATRIX)
_STEP_SIZE_WINDOW = Window(AdaptationStage.STEP_SIZE)


def _build_windows(short: int, long: int, *, is_initial: bool = False) -> tuple[Window, ...]:
    """Return a warm-up with two windows of `short` segments and one of `long` segments."""
    return (
        *[_MASS_MATRIX_WINDOW] * is_initial,
        Window(AdaptationStage.REPARAMETERIZATION, short),
        Window(AdaptationStage.MASS_MATRIX, short),
        Window(AdaptationStage.MASS_MATRIX, long),
        _STEP_SIZE_WINDOW,
    )


def _add_extensions(config: SamplerConfig, count: int) -> Schedule:
    """Follow `config` by `count` attempts, each of which doubles the length of its chains."""
    extensions = (
        config._replace(windows=(), thinning=config.thinning * 2**index) for index in range(count)
    )
    return (config, *extensions)


#: The first attempt of either schedule, where the posterior is close to its prior.
_NEAR_PRIOR_CONFIG = SamplerConfig(
    (_MASS_MATRIX_WINDOW, _MASS_MATRIX_WINDOW, _STEP_SIZE_WINDOW), 0.93, 1.6, 16
)
#: The same for the fits that a first-stage sampler declines, which need longer steps.
_DECLINED_CONFIG = _NEAR_PRIOR_CONFIG._replace(target_acceptance=0.8, trajectory_length=2)
#: Several short windows find the scales at a fraction of the cost of full trajectories.
_SHORT_STEP_WINDOWS = (
    Window(AdaptationStage.MASS_MATRIX, max_step_count=10),
    Window(AdaptationStage.REPARAMETERIZATION, max_step_count=10),
    Window(AdaptationStage.MASS_MATRIX, max_step_count=16),
    Window(AdaptationStage.REPARAMETERIZATION, max_step_count=16),
    Window(AdaptationStage.MASS_MATRIX, 2, max_step_count=24),
    _STEP_SIZE_WINDOW,
)
#: For posteriors whose unconverged fits mostly have separate modes.
_TEMPERING_SCHEDULE = (
    *_add_extensions(SamplerConfig(_build_windows(1, 2, is_initial=True), 0.9, 2.2, 28), 1),
    *_add_extensions(SamplerConfig(_build_windows(1, 3), 0.93, 3, 40, thinning=2), 1),
    *_add_extensions(
        SamplerConfig(
            _build_windows(1, 2, is_initial=True), 0.9, 2, 24, min_inverse_temperature=0.06
        ),
        5,
    ),
)
#: For posteriors with one mode, or with too many dimensions for tempering.
_LONG_TRAJECTORY_SCHEDULE = (
    *_add_extensions(SamplerConfig(_SHORT_STEP_WINDOWS, 0.88, 2.4, 128), 1),
    *_add_extensions(SamplerConfig(_build_windows(1, 4), 0.92, 3, 128, thinning=2), 1),
    *_add_extensions(SamplerConfig(_build_windows(2, 8), 0.96, 3, 320, thinning=3), 2),
)

#: Above this dimension, adjacent temperatures rarely accept a swap of whole positions.
_MAX_TEMPERED_DIMENSION = 40
#: With this many observations in a block, chains move freely between its modes.
_MIXING_OBSERVATION_COUNT = 15
#: With this many, they cross between its modes only under tempering.
_LARGE_BLOCK_OBSERVATION_COUNT = 100
#: Among this many large blocks, at least one nearly always has two modes.
_MULTIMODAL_BLOCK_COUNT = 20
#: With fewer steps, the coupled coordinates mix slowly if large blocks have local versions of them.
_LOCAL_COUPLING_STEP_COUNT = 96
#: The largest ratio of successive inverse temperatures during annealing.
_ANNEALING_RATIO = 1.6


def build_schedule(traits: PosteriorTraits, *, has_first_stage: bool = False) -> Schedule:
    """Return the settings of each attempt on a posterior with `traits`, cheapest first."""
    if traits.has_block_modes:
        schedule = _TEMPERING_SCHEDULE
        if traits.max_block_observations >= _LARGE_BLOCK_OBSERVATION_COUNT:
            schedule = _adjust_for_large_blocks(traits)
        return tuple(_add_annealing(config, traits.max_block_observations) for config in schedule)
    can_temper = traits.has_modes and traits.dimension <= _MAX_TEMPERED_DIMENSION
    schedule = _TEMPERING_SCHEDULE if can_temper else _LONG_TRAJECTORY_SCHEDULE
    if traits.is_hierarchical or (traits.has_high_sensitivity and traits.has_modes):
        return schedule
    return (
        _add_extensions(_DECLINED_CONFIG if has_first_stage else _NEAR_PRIOR_CONFIG, 1) + schedule
    )


def get_shard_count(traits: PosteriorTraits) -> int:
    """Return the number of threads among which a single fit's chains can usefully be divided."""
    return 2 if traits.is_cost_per_chain or build_schedule(traits)[0].is_tempered else 1


def _adjust_for_large_blocks(traits: PosteriorTraits) -> Schedule:
    """Return the tempering schedule without the attempts that would not cross between modes."""
    first, *later = _TEMPERING_SCHEDULE
    # The longest extension is omitted too, to bound the time of these slow fits.
    configs = [config for config in later if config.is_tempered][:-1]
    if traits.dimension > _MAX_TEMPERED_DIMENSION * traits.block_count:
        configs = [*_add_extensions(first, 2), *_LONG_TRAJECTORY_SCHEDULE[-3:]]
    elif traits.block_count < _MULTIMODAL_BLOCK_COUNT:
        configs.insert(0, first)
    if traits.has_local_coupled_coordinates:
        configs = [
            c._replace(max_step_count=max(c.max_step_count, _LOCAL_COUPLING_STEP_COUNT))
            for c in configs
        ]
    return tuple(configs)


def _add_annealing(config: SamplerConfig, observation_count: int) -> SamplerConfig:
    """Raise the inverse temperature gradually, so that blocks do not settle in minor modes."""
    ratio = observation_count / _MIXING_OBSERVATION_COUNT
    if ratio < 2 or not config.windows:
        return config
    window_count = math.ceil(math.log(ratio, _ANNEALING_RATIO))
    windows = (
        Window(AdaptationStage.MASS_MATRIX, config.thinning, inverse_temperature)
        for inverse_temperature in np.geomspace(1 / ratio, 1, window_count, endpoint=False).tolist()
    )
    return config._replace(windows=(*windows, *config.windows))
