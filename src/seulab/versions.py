"""The version numbers that decide when a stored result is stale.

A result describes a posterior, so its key holds its settings, its design and these numbers, and
never source text. `tests/test_reference.py` fails if an output changes under an unchanged number.
"""

lazy from importlib import metadata

lazy import cmdstanpy

__version__ = "0.13.0"

#: Increment when a seed generates different truths or choices.
SIMULATION_VERSION = 1
#: Increment only when an engine's earlier draws were from the wrong posterior. Tuning changes
#: draws by Monte Carlo error, and needs no new version.
SAMPLER_VERSIONS = {"jax": 1, "stan": 1}
#: Increment when a task computes different values from the same data and draws. `scoring` reduces
#: one replicate's draws to the estimates and ranks that a checkpoint stores.
TASK_VERSIONS = {
    "agreement": 1,
    "information": 1,
    "model_recovery": 1,
    "optimization": 1,
    "plan": 3,
    "posterior_draws": 1,
    "prior_predictive": 1,
    "recovery": 1,
    "scoring": 1,
}


def get_software_versions(engine: str) -> dict[str, str]:
    """Return the versions of the packages that `engine` uses, for the record. No key has them."""
    packages = ("numpy", "scipy", "jax", "blackjax" if engine == "jax" else "cmdstanpy")
    versions = {"seulab": __version__} | {name: metadata.version(name) for name in packages}
    if engine == "stan":
        versions["cmdstan"] = ".".join(map(str, cmdstanpy.cmdstan_version() or ()))
    return versions
