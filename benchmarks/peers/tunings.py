"""The tunings of the peers on each workload: those that run by default, and further candidates."""

from typing import NamedTuple


class Tuning(NamedTuple):
    #: `nutpie`, `numpyro` or `stan`.
    peer: str
    #: `diag`; `low_rank` for nutpie, or `dense` for the others.
    mass_matrix: str = "diag"
    target_acceptance: float = 0.8
    #: The parameters whose subject effects are centred. Stan's program selects its own.
    centred_links: tuple[str, ...] = ()
    warmup_count: int = 400
    max_tree_depth: int = 10
    #: The number of data sets in one of NumPyro's batches.
    batch_fit_count: int = 1

    def __str__(self):
        depth = f" depth {self.max_tree_depth}" * (self.peer == "numpyro")
        centring = f" centred {','.join(name[:5] for name in self.centred_links)}"
        label = f"{self.peer} {self.mass_matrix} {self.target_acceptance}{depth}"
        return label + centring * bool(self.centred_links)


_ORDINAL_LINKS = ("alpha", "delta")
_AMOUNT_LINKS = ("alpha", "curvature", "loss_aversion", "ambiguity_aversion")
_NUTPIE_DIAG, _NUTPIE_LOW_RANK = Tuning("nutpie"), Tuning("nutpie", "low_rank")
_NUTPIE_CAUTIOUS = Tuning("nutpie", "low_rank", 0.95, warmup_count=600)
_STAN_DIAG, _STAN_DENSE = (Tuning("stan", m, 0.9, warmup_count=750) for m in ("diag", "dense"))


def _tune_numpyro(mass_matrix, max_tree_depth, batch_fit_count=8, centred_links=()):
    """Chains wait for the deepest tree in their batch, so a limit on depth is faster."""
    return Tuning("numpyro", mass_matrix, 0.9, centred_links, 500, max_tree_depth, batch_fit_count)


_NUMPYRO_DIAG_6, _NUMPYRO_DENSE_5 = _tune_numpyro("diag", 6), _tune_numpyro("dense", 5)
_NUMPYRO_DENSE_7 = _tune_numpyro("dense", 7)
_NUMPYRO_NEAR_PRIOR = Tuning("numpyro", warmup_count=200, max_tree_depth=3, batch_fit_count=32)

#: By workload: the tunings of a default run.
DEFAULT_TUNINGS = {
    "base": [_NUTPIE_DIAG._replace(warmup_count=200), _NUMPYRO_NEAR_PRIOR],
    "informative": [_NUTPIE_LOW_RANK, _NUMPYRO_DENSE_5, _NUMPYRO_DENSE_7],
    "risky": [_NUTPIE_DIAG, _NUMPYRO_DIAG_6, _NUMPYRO_DENSE_5],
    "hierarchical": [_NUTPIE_DIAG, _NUMPYRO_DIAG_6],
    "K2-D1-R5": [_NUTPIE_CAUTIOUS, _NUMPYRO_DENSE_5],
    "K6-D4-R40": [_NUTPIE_DIAG, _NUMPYRO_DIAG_6, _NUMPYRO_DENSE_5],
    "K3-D32-R200": [_NUTPIE_DIAG, _NUMPYRO_DIAG_6, _NUMPYRO_DENSE_5],
    "default-model": [Tuning("nutpie", "diag", 0.9), _tune_numpyro("diag", 6, 2)],
    "weighting": [_NUTPIE_DIAG, _NUTPIE_LOW_RANK, _NUMPYRO_DENSE_5],
    "lotteries-53x500": [
        _NUTPIE_DIAG._replace(centred_links=_ORDINAL_LINKS),
        _tune_numpyro("diag", 5, 1, _ORDINAL_LINKS),
    ],
    "risk-ambiguity": [Tuning("nutpie", "diag", 0.9, _AMOUNT_LINKS)],
    "lottery-menus": [_NUTPIE_LOW_RANK, _NUTPIE_CAUTIOUS],
    "mixed-gambles": [Tuning("nutpie", "low_rank", 0.9, _AMOUNT_LINKS, 600)],
    "two-outcome": [_NUTPIE_DIAG._replace(centred_links=_AMOUNT_LINKS)],
    "ambiguous-gambles": [_NUTPIE_CAUTIOUS, _NUTPIE_CAUTIOUS._replace(target_acceptance=0.99)],
    "language-model": [_NUTPIE_CAUTIOUS, _STAN_DIAG, _STAN_DENSE],
}


def list_tunings(workload, task, *, includes_all):
    """Return the default tunings of a `workload`, and if `includes_all` the other candidates."""
    tunings, spec = list(DEFAULT_TUNINGS[workload]), task.posterior_spec.spec
    if not includes_all:
        return tunings
    links = _AMOUNT_LINKS if spec.has_power_utility else _ORDINAL_LINKS
    centrings = [(), links] if spec.hierarchical else [()]
    tunings += [
        Tuning("nutpie", mass_matrix, target_acceptance, centred_links)
        for centred_links in centrings
        for mass_matrix in ("diag", "low_rank")
        for target_acceptance in (0.8, 0.95)
    ]
    if task.is_single_fit:
        tunings += [_tune_numpyro("diag", 8, 1, centred_links) for centred_links in centrings]
        tunings += [_tune_numpyro("dense", 8, 1)] * (not spec.hierarchical)
    elif task.posterior_spec.has_high_sensitivity or spec.hierarchical:
        tunings += [_NUMPYRO_DIAG_6, _NUMPYRO_DENSE_5, _NUMPYRO_DENSE_7]
    else:
        near_prior_stan = Tuning("stan", "diag", 0.7, warmup_count=200)
        tunings += [_NUMPYRO_NEAR_PRIOR._replace(max_tree_depth=4), near_prior_stan]
    return list(dict.fromkeys([*tunings, _STAN_DIAG, _STAN_DENSE]))
