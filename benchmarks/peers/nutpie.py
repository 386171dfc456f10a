"""nutpie on PyMC, as a subprocess in the environment of `nutpie_peer/`."""

import json
import os
import pickle
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from peers.nutpie_export import export_choices, export_model
from peers.protocol import Run, summarize_fit
from seulab.inference.protocol import Draws
from seulab.model import rotated_basis
from seulab.runtime import workers

_PEER_DIRECTORY = Path(__file__).parents[1] / "nutpie_peer"
#: The number of draws of the first fit at which the two log-likelihoods are compared.
_CHECKED_DRAW_COUNT = 4


@contextmanager
def open_peer(task):
    """Start the server with the model and data of `task`; see `peers.protocol`."""
    datasets = [export_choices(task.posterior_spec, chosen) for chosen in task.choices]
    with tempfile.TemporaryDirectory() as directory:
        model = export_model(task.posterior_spec), datasets
        Path(directory, "model.pickle").write_bytes(pickle.dumps(model))
        command = _PEER_DIRECTORY / "run", "python", _PEER_DIRECTORY / "server.py", directory
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        with subprocess.Popen(command, env=environment, **pipes) as server:

            def run_tuning(tuning, limits):
                print(
                    json.dumps(_build_request(task, tuning, limits)), file=server.stdin, flush=True
                )
                if server.stdout.readline() != "done\n":
                    raise RuntimeError("the nutpie server failed; its error is printed above")
                if (result := pickle.loads(Path(directory, "result.pickle").read_bytes())) is None:
                    raise TimeoutError
                with workers.WorkerPool(1) as pool:
                    return pool.submit(_summarize_result, task, *result).result()

            yield run_tuning


def _build_request(task, tuning, limits):
    options = {
        "adaptation": tuning.mass_matrix,
        "target_accept": tuning.target_acceptance,
        "tune": tuning.warmup_count,
        "maxdepth": tuning.max_tree_depth,
    }
    return limits._asdict() | {
        "options": options,
        "centred_links": tuning.centred_links,
        "stream_count": task.stream_count,
        "cores_per_fit": task.cores_per_fit,
    }


def _summarize_result(task, seconds, cpu_seconds, traces):
    posterior_spec, fits = task.posterior_spec, []
    for index, (values, is_divergent, _) in traces.items():
        if "contrasts" in values:
            values["beta"] = _compute_beta(posterior_spec, values["contrasts"], index)
        if not fits:
            _check_log_likelihood(posterior_spec, values, task.choices[index])
        draws = Draws(values, is_divergent, is_divergent.mean())
        fits.append(summarize_fit(posterior_spec, index, draws))
    gradient_count = sum(count for *_, count in traces.values())
    return Run(fits, np.mean(seconds), cpu_seconds, gradient_count)


def _compute_beta(posterior_spec, contrasts, seed):
    """Return beta from flat `contrasts`, with its mean row drawn from the prior."""
    shape = -1, posterior_spec.sizes["contrast"], posterior_spec.D, contrasts.shape[-1]
    beta = rotated_basis.center_rows(contrasts.reshape(shape))
    normal = np.random.default_rng(seed).standard_normal(beta[:, 0].shape)
    rotated_basis.add_mean_row(beta, normal, posterior_spec.priors.beta_sd)
    return beta


def _check_log_likelihood(posterior_spec, values, chosen):
    """Raise `AssertionError` unless seulab gives PyMC's log-likelihood at PyMC's draws."""
    index = posterior_spec.parameter_index
    rows = index.stack(values)
    checked = index.to_values(rows[:, :: rows.shape[1] // _CHECKED_DRAW_COUNT])
    log_probabilities = posterior_spec.predict(checked, chosen).log_probabilities
    expected = log_probabilities[posterior_spec.aggregation.get_chosen_slots(chosen)].sum(axis=0)
    message = "the log-likelihood of nutpie_peer/model.py differs from seulab's"
    np.testing.assert_allclose(checked["log_lik"], expected, atol=1e-4, rtol=0, err_msg=message)
