"""Run nutpie for `peers/nutpie.py`, in an environment without seulab.

The argument is a directory with `model.pickle`. Each line of stdin is a request in JSON. Its result
is written to `result.pickle`, and then a line to stdout. Each parameterization is compiled once.
"""

import json
import pickle
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import nutpie
import pytensor
from model import build_model

CHAIN_COUNT, DRAW_COUNT = 4, 1000
# This shortens the compilation of initial points. nutpie sets the mode of the density itself.
pytensor.config.mode = "FAST_COMPILE"


@cache
def compile_model(centred_links):
    model = build_model(SPEC, DATASETS[0], centred_links)
    names = [variable.name for variable in model.deterministics]
    return nutpie.compile_pymc_model(model, backend="numba", var_names=names), names


def sample_stream(compiled_model, indices, request):
    """Fit the data sets at `indices` in turn; return the seconds and each raw trace by index."""
    seconds, traces = 0.0, {}
    data_names = [variable.name for variable in compiled_model.shared_var_keys]
    for index in indices:
        model = compiled_model.with_data(**{name: DATASETS[index][name] for name in data_names})
        start_time = time.perf_counter()
        sampler = nutpie.sample(
            model,
            chains=CHAIN_COUNT,
            draws=DRAW_COUNT,
            seed=index + 1,
            cores=request["cores_per_fit"],
            progress_bar=False,
            return_raw_trace=True,
            blocking=False,
            **request["options"],
        )
        try:
            traces[index] = sampler.wait(timeout=request["timeout"])
        except TimeoutError:
            sampler.cancel()
            raise
        if (seconds := seconds + time.perf_counter() - start_time) > request["min_seconds"]:
            break
    return seconds, traces


def convert_trace(trace, names):
    """Return the flat draws by name as entries x draws, the divergences, and the gradient count."""
    draws, statistics = trace.get_arrow_trace()

    def read_column(batches, name):
        return np.array([batch.column(name).to_pylist()[-DRAW_COUNT:] for batch in batches])

    values = {n: read_column(draws, n).reshape(CHAIN_COUNT * DRAW_COUNT, -1).T for n in names}
    gradient_count = sum(sum(batch.column("n_steps").to_pylist()) for batch in statistics)
    return values, read_column(statistics, "diverging"), gradient_count


def handle_request(request):
    """Return each stream's seconds, the CPU seconds, and the fits by index; None on a timeout."""
    compiled_model, names = compile_model(tuple(request["centred_links"]))
    stream_count, start_time = request["stream_count"], time.process_time()
    with ThreadPoolExecutor(stream_count) as executor:
        streams = (range(first, len(DATASETS), stream_count) for first in range(stream_count))
        futures = [executor.submit(sample_stream, compiled_model, s, request) for s in streams]
    cpu_seconds = time.process_time() - start_time
    try:
        seconds, traces = zip(*(future.result() for future in futures), strict=True)
    except TimeoutError:
        return None
    fits = {index: convert_trace(t, names) for stream in traces for index, t in stream.items()}
    return seconds, cpu_seconds, fits


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    SPEC, DATASETS = pickle.loads((directory / "model.pickle").read_bytes())
    for line in sys.stdin:
        (directory / "result.pickle").write_bytes(pickle.dumps(handle_request(json.loads(line))))
        print("done", flush=True)
