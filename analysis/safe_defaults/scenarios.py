"""The scenarios, by the name under which their results are stored."""

from analysis.safe_defaults.generation import Design, Scenario

_THREE_SHOWINGS = Design(menu_count=100, trial_count=300)
_ALL_TERMS = Design(menu_count=200, trial_count=300, has_positions=True)

SCENARIOS = {
    "paired": Scenario(
        Design(60, 60, subject_count=8, condition_count=4, has_age=True),
        subject_sd=0.5,
        last_condition_ratio=1.5,
    ),
    "condition_utilities": Scenario(
        Design(150, 150, condition_count=2), middle_utilities=(0.5, 0.8)
    ),
    "repeats": Scenario(_THREE_SHOWINGS, repeat_correlation=0.5),
    "lapses": Scenario(Design(300, 300), alpha=50, lapse_rate=0.05),
    "frequent_lapses": Scenario(Design(300, 300), alpha=50, lapse_rate=0.2),
    "position": Scenario(Design(300, 300, has_positions=True), alpha=20, position_bonus=1.5),
    "none_moderate": Scenario(_ALL_TERMS),
    "none_high": Scenario(_ALL_TERMS, alpha=50),
    "copies": Scenario(_THREE_SHOWINGS, repeat_correlation=1),
    "shocks": Scenario(_THREE_SHOWINGS, alpha=20, shock_sd=2),
    "group_utilities": Scenario(
        Design(60, 60, subject_count=30, condition_count=2, is_between_subjects=True),
        middle_utilities=(0.5, 0.8),
    ),
    "inattentive": Scenario(Design(60, 60, subject_count=20), subject_sd=0.3, inattentive_count=3),
}
