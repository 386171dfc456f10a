"""The scenarios, by the name under which their results are stored."""

from dataclasses import replace
from typing import NamedTuple

from analysis.check_power.generation import Design, Scenario


class Case(NamedTuple):
    """A scenario, the model that is fitted to it, and the causes that its checks should name."""

    description: str
    scenario: Scenario
    model: str
    causes: tuple[str, ...] = ()


_PAIRS = Scenario(Design(300))
_REPEATS = Scenario(Design(100, showing_count=3))
_SIZES = Scenario(Design(300, max_menu_size=5))
_CONDITIONS = Scenario(Design(150, condition_count=2))
_GROUPS = Scenario(Design(60, subject_count=30, condition_count=2))
_UTILITIES = ("utilities", "utility_sd")

CASES = {
    "lapses": Case(
        "5% lapses at α = 50", replace(_PAIRS, alpha=50, lapse_rate=0.05), "m_1", ("lapse",)
    ),
    "position": Case(
        "A position bonus of 1.5 at α = 20",
        replace(_PAIRS, alpha=20, position_bonus=1.5),
        "m_1",
        ("position_bias",),
    ),
    "trial": Case(
        "α rises sixfold over the trials", replace(_PAIRS, trial_ratio=6), "m_1", ("trial",)
    ),
    "weighting": Case(
        "A Prelec exponent of 0.5",
        replace(_PAIRS, prelec_exponent=0.5),
        "m_1",
        ("probability_weighting",),
    ),
    "reversed": Case(
        "100 choices, with probabilities best first",
        Scenario(Design(100), is_reversed=True),
        "m_1",
        ("column_order",),
    ),
    "copies": Case(
        "100 answers, each given three times",
        replace(_REPEATS, repeat_correlation=1),
        "m_1",
        ("repeat_correlation",),
    ),
    "repeats": Case(
        "100 menus shown three times, with ρ = 0.3",
        replace(_REPEATS, repeat_correlation=0.3),
        "m_1",
        ("repeat_correlation",),
    ),
    "menu_size": Case(
        "Menus of 2 to 5, with α × 0.7 per alternative",
        replace(_SIZES, menu_size_ratio=0.7),
        "m_1",
        ("menu_size",),
    ),
    "menu_size_large": Case(
        "The same, with α × 0.6",
        replace(_SIZES, menu_size_ratio=0.6),
        "m_1",
        ("menu_size",),
    ),
    "conditions": Case(
        "Middle utilities of 0.5 and 0.8 in two conditions",
        replace(_CONDITIONS, middle_utilities=(0.5, 0.8)),
        "h_m01",
        _UTILITIES,
    ),
    "groups": Case(
        "The same in two groups of 15 subjects × 60 choices, so an SD of 0.15",
        replace(_GROUPS, middle_utilities=(0.5, 0.8)),
        "m_1",
        _UTILITIES,
    ),
    "subjects": Case(
        "30 subjects × 60 choices, whose utilities have an SD of 0.1",
        replace(_GROUPS, utility_sd=0.1),
        "m_1",
        _UTILITIES,
    ),
    "null_pairs": Case("Pairs", _PAIRS, "m_1"),
    "null_high": Case("Pairs at α = 50", replace(_PAIRS, alpha=50), "m_1"),
    "null_random": Case("Pairs, chosen at random", replace(_PAIRS, alpha=0), "m_1"),
    "null_repeats": Case("100 menus shown three times", _REPEATS, "m_1"),
    "null_sizes": Case("Menus of 2 to 5", _SIZES, "m_1"),
    "null_conditions": Case("Two conditions", _CONDITIONS, "h_m01"),
    "null_groups": Case("30 subjects × 60 choices", _GROUPS, "m_1"),
    "null_default": Case(
        "Menus of 2 to 4 shown three times", Scenario(Design(100, 3, max_menu_size=4)), "auto"
    ),
}
