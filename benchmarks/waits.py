"""The latency of short interactive commands: the median of three runs each.

./run python benchmarks/waits.py
"""

import shutil
import tempfile
from functools import partial
from pathlib import Path

from measure import measure_command, measure_seulab
from workloads import BASE_DESIGN, write_study

ROOT = Path(__file__).parents[1]


def build_benchmarks(directory):
    """Return a function per benchmark that runs it once and returns its `Cost`."""
    study = write_study(directory, "study", {"design": BASE_DESIGN, "replicates": 50})
    invalid_study = write_study(directory, "invalid", {"design": BASE_DESIGN, "replicate": 50})
    invalid_table = directory / "invalid.csv"
    invalid_table.write_text("problem,chosen,p1,p2\n1,1,0,1\n1,1,1,0\n")
    output_directory = directory / "out"

    def measure_input_error(*arguments):
        return measure_seulab(*arguments, "--out", output_directory, expected_statuses=(2,))

    def measure_recovery(*, resume):
        if not resume:
            shutil.rmtree(output_directory, ignore_errors=True)
        return measure_seulab("recover", study, "--out", output_directory)

    def measure_page_render():
        shutil.rmtree(ROOT / "_freeze/foundations/recovery", ignore_errors=True)
        return measure_command("quarto", "render", "foundations/recovery.qmd", cwd=ROOT)

    return {
        "--help": partial(measure_seulab, "--help"),
        "an invalid study key": partial(measure_input_error, "recover", invalid_study),
        "an invalid plan": partial(measure_input_error, "plan", study, "--ratio", 1),
        "a missing table": partial(measure_input_error, "fit", directory / "missing.csv"),
        "an invalid table": partial(measure_input_error, "fit", invalid_table),
        "50 replicates": partial(measure_recovery, resume=False),
        "their tables and report": partial(measure_recovery, resume=True),
        "snakemake -n": partial(measure_command, "snakemake", "-n", cwd=ROOT),
        "the recovery page": measure_page_render,
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for name, run_benchmark in build_benchmarks(Path(directory)).items():
            print(f"{name:24} {sorted(run_benchmark() for _ in range(3))[1]}", flush=True)
