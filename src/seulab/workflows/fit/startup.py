"""Start a worker early, so that it imports JAX while this process reads its input."""

from seulab.runtime import workers

#: What the task of a fit imports, with either engine: JAX, SciPy and the model.
FIT_MODULES = (
    "seulab.model.jacobian",
    "seulab.diagnostics.identifiability",
    "seulab.workflows.fit.transfer",
    "scipy.special",
)
#: The same for a prediction.
PREDICTION_MODULES = ("seulab.model.prediction", "seulab.workflows.fit.prediction", "scipy.special")


def start_fit_worker() -> None:
    """Start the one worker that a fit needs, unless it is running."""
    workers.start_pool(1, FIT_MODULES)


def start_prediction_worker() -> None:
    """Start the one worker that a prediction needs, unless it is running."""
    workers.start_pool(1, PREDICTION_MODULES)
