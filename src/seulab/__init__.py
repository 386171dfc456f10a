"""Bayesian measurement of sensitivity to subjective expected utility."""

from seulab.versions import __version__ as __version__
lazy from seulab import plots
lazy from seulab.data.study_design import StudyDesign
lazy from seulab.errors import InputError, SeulabError
lazy from seulab.workflows.adaptive.experiment import AdaptiveExperiment
lazy from seulab.workflows.design import alpha_prior, optimize, trial_list
lazy from seulab.workflows.fit.api import fit
lazy from seulab.workflows.fit.fit_comparison import ComparisonResult, compare
lazy from seulab.workflows.fit.result import FitResult
lazy from seulab.workflows.plan.api import plan
lazy from seulab.workflows.plan.result import PlanResult
lazy from seulab.workflows.recover.api import ParameterRecovery, recover
lazy from seulab.workflows.recover.model_result import ModelRecoveryResult
lazy from seulab.workflows.recover.result import RecoveryResult

__all__ = [
    "AdaptiveExperiment",
    "ComparisonResult",
    "FitResult",
    "InputError",
    "ModelRecoveryResult",
    "ParameterRecovery",
    "PlanResult",
    "RecoveryResult",
    "SeulabError",
    "StudyDesign",
    "alpha_prior",
    "compare",
    "fit",
    "optimize",
    "plan",
    "plots",
    "recover",
    "trial_list",
]
