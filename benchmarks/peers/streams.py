"""Run a peer that shares seulab's environment, in a worker process per stream of fits."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from measure import get_cpu_seconds

from peers.protocol import Run, summarize_fit
from seulab.runtime import workers


def run_streams(task, prepare_batches, jax_config, tuning, limits):
    """Return the `Run` of all streams.

    In each worker, `prepare_batches(task, datasets, tuning)` yields a pair of functions per batch.
    The first samples, and is timed. The second converts its result to data sets with their draws.
    """
    pool = workers.WorkerPool(task.stream_count, jax_config)
    try:
        futures = [
            pool.submit(_run_stream, task, stream, prepare_batches, tuning, limits)
            for stream in range(task.stream_count)
        ]
        fits, seconds, cpu_seconds, _ = zip(*(future.result() for future in futures), strict=True)
    finally:
        pool.terminate()  # After a timeout, the chains are still running.
    return Run([fit for stream in fits for fit in stream], np.mean(seconds), sum(cpu_seconds))


def _run_stream(task, stream, prepare_batches, tuning, limits):
    fits, seconds, cpu_seconds, executor = [], 0.0, 0.0, ThreadPoolExecutor(1)
    for sample_batch, convert_batch in prepare_batches(task, task.list_datasets(stream), tuning):
        start_time, start_cpu_seconds = time.perf_counter(), get_cpu_seconds()
        result = executor.submit(sample_batch).result(limits.timeout)
        seconds += time.perf_counter() - start_time
        cpu_seconds += get_cpu_seconds() - start_cpu_seconds
        for dataset, draws in convert_batch(result):
            fits.append(summarize_fit(task.posterior_spec, dataset.number, draws))
        if seconds > limits.min_seconds:
            break
    return Run(fits, seconds, cpu_seconds)
