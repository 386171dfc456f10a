"""Pass a fit's draws from its worker through a checkpoint.

Pickling them through the pool's pipe would hold a second copy in each of the two processes.
"""

from pathlib import Path
from typing import Any

import numpy as np

from seulab.arrays import FloatArray, IntArray
from seulab.errors import SeulabError
from seulab.inference.retries import Fit
from seulab.inference.summary import Summary
from seulab.io.checkpoints import FIT_SCHEMA, read_checkpoint, write_checkpoint
from seulab.model.posterior_spec import PosteriorSpec
from seulab.runtime.threads import start_thread
from seulab.runtime.worker_process import import_modules
from seulab.workflows.fit.sampling import PosteriorSample, sample_posterior
from seulab.workflows.fit.startup import FIT_MODULES
lazy from seulab.diagnostics.identifiability import check_identifiability
lazy from seulab.workflows.fit.contents import FitContents

#: The fields of `Fit` that a record stores under the same names.
_RECORDED_FIELDS = "status", "attempts", "divergence_rate", "reason", "sampler"


def sample_to_checkpoint(
    posterior_spec: PosteriorSpec, chosen: IntArray, path: Path, *, cores: int, **options: Any
) -> tuple[PosteriorSample, list[dict[str, Any]]]:
    """Run `sample_posterior`, and return its result without the draws, which are in `path`.

    The second result has the records of the identifiability warnings.
    """
    import_modules(FIT_MODULES)  # Two threads can deadlock on a library's circular imports.
    warnings = start_thread(cores, check_identifiability, posterior_spec)
    sample = sample_posterior(posterior_spec, chosen, checkpoint_path=path, cores=cores, **options)
    records = [warning.to_record() for warning in warnings.result()]
    return sample._replace(fit=sample.fit._replace(draws=None)), records


def restore_draws(sample: PosteriorSample, path: Path) -> PosteriorSample:
    """Complete a result of `sample_to_checkpoint`."""
    if (stored := read_checkpoint(path, FIT_SCHEMA)) is None:
        raise SeulabError(f"{path} was deleted or corrupted during the fit; run it again")
    return sample._replace(fit=sample.fit._replace(draws=stored["draws"]))


def stack_draws(result: FitContents, posterior_spec: PosteriorSpec) -> FloatArray:
    """Return every draw of a finished fit, as parameters x chains x draws."""
    draws = result.draws
    families = (draws[name].values for name in posterior_spec.parameter_index.shapes)
    return np.concatenate([np.moveaxis(f.reshape(*f.shape[:2], -1), 2, 0) for f in families])


def export_checkpoint(result: FitContents, posterior_spec: PosteriorSpec, path: Path) -> None:
    """Write the checkpoint of a finished fit, so that a worker loads its draws from `path`."""
    fit = Fit(
        draws=np.ascontiguousarray(stack_draws(result, posterior_spec)),
        summary=Summary._make(result.summary[name].to_numpy() for name in Summary._fields),
        divergent=result.get_unthinned_group("sample_stats")["diverging"].values,
        **{key: result.record[key] for key in _RECORDED_FIELDS},
    )
    write_checkpoint(path, FIT_SCHEMA, fit)
