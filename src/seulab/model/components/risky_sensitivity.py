"""A separate sensitivity, omega, for menus of lotteries only."""

from dataclasses import dataclass, replace

import numpy as np

from seulab.arrays import FloatArray
from seulab.model.components.base import Component, DesignMatrices, PriorsByKey, Step
from seulab.model.components.link import Link, LogLink
from seulab.model.components.state import ModelState
from seulab.model.distributions import LogNormal
from seulab.model.parameters import DimensionSizes, Parameter

OMEGA = Parameter(
    "omega",
    "ω",
    prior=LogNormal(0, 1),
    fit_prior=LogNormal(2, 2),
    transform=lambda log_omega, _: {"log_omega": log_omega},
    derive=lambda values: np.exp(values["log_omega"]),
)
LOG_OMEGA = Parameter("log_omega", "log ω", is_primary=True)
KAPPA = Parameter(
    "kappa",
    "κ",
    prior=LogNormal(0, 0.5),
    fit_prior=LogNormal(0, 1),
    transform=lambda log_kappa, values: {"log_omega": values["log_alpha"] + log_kappa},
    derive=lambda values: np.exp(values["log_omega"] - values["log_alpha"]),
    is_effect=True,
)


@dataclass(frozen=True)
class RiskySensitivity(Component):
    """Each lottery is a second option, of value omega * eta, on menus of lotteries only."""

    #: Whether omega is kappa * alpha, rather than independent of alpha.
    is_proportional: bool = False

    step = Step.SENSITIVITY

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        if self.is_proportional:
            return replace(OMEGA, prior=None), LOG_OMEGA, KAPPA
        return OMEGA, LOG_OMEGA

    @property
    def links(self) -> tuple[Link, ...]:
        parameter = KAPPA if self.is_proportional else OMEGA
        return (LogLink(parameter.name, parameter.label, value_name="log_omega"),)

    def apply(self, state: ModelState) -> None:
        xp = state.eta.__array_namespace__()
        lottery_eta = state.eta[:, state.menus.features.shape[1] :]
        lottery_values = xp.exp(state.values["log_omega"])[:, None] * lottery_eta
        state.option_values = xp.concat([state.option_values, lottery_values], axis=1)

    def get_omega_prior(self, priors: PriorsByKey) -> LogNormal:
        """Return the marginal prior of omega."""
        if not self.is_proportional:
            return priors["omega"]
        alpha, kappa = priors["alpha"], priors["kappa"]
        return LogNormal(alpha.location + kappa.location, float(np.hypot(alpha.scale, kappa.scale)))

    def compute_marginals(
        self, priors: PriorsByKey, sizes: DimensionSizes, design_matrices: DesignMatrices
    ) -> dict[str, FloatArray]:
        omega = self.get_omega_prior(priors)
        return {
            "omega": omega.summarize(),
            "log_omega": omega.log.summarize(),
        }
