"""Compare two directories of results, in units of Monte Carlo error. Exit with 1 if they disagree.

    ./run python benchmarks/compare_results.py results OTHER/results

The first directory's parent must hold the study files, in `config/`.
"""

import argparse
import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import result_errors

from seulab.inference.options import OK
from seulab.pipeline.project import Project, load_complete_record

#: The probability that any metric of two correct runs exceeds the threshold, at most.
_FALSE_ALARM_RATE = 0.01
_MAX_UNCONVERGED_FRACTION = 0.02
_WORST_ROW_COUNT = 15


def read_tables(directory, record):
    """Return a result's tables by file stem."""
    readers = {".csv": pd.read_csv, ".parquet": pd.read_parquet}
    paths = [directory / name for name in record["files"]]
    return {path.stem: readers[path.suffix](path) for path in paths}


def count_unconverged(record, tables):
    """Return the number of fits that are unconverged or failed, and the number of all fits."""
    if "n_fits" in record:
        return record["n_unconverged"] + record["n_failed"], record["n_fits"]
    if "fits" in record:
        return sum(fit["status"] != OK for fit in record["fits"]), len(record["fits"])
    if "curve" in tables:
        return tables["curve"]["unconverged"].sum(), tables["curve"]["replicates"].sum()
    if "status" not in (rows := tables["rows"]):
        return 0, 0
    return rows["replicate"][rows["status"] != OK].nunique(), rows["replicate"].nunique()


def score_simulation(rows):
    """Return the rows of a study in `analysis/`, with each outcome as a numeric column."""
    if "failures" in rows:
        rows = rows.join(rows["failures"].fillna("").str.get_dummies(" ").add_prefix("fails "))
    if "error" in rows:
        rows = rows.assign(squared_error=rows["error"] ** 2)
    # These describe the sampler, and not the posterior.
    return rows.drop(columns=["attempts", "fit_ess"], errors="ignore")


def compare_table(name, task, expected_tables, actual_tables, study):
    """Return the comparisons of the table `name`; none if it has no Monte Carlo error to go by."""
    tables = expected_tables[name], actual_tables[name]
    match task, name:
        case "recovery" | "optimization", "families" | "summary":
            fixed_study = study if task == "recovery" else None
            return result_errors.compare_recovery(name, expected_tables, actual_tables, fixed_study)
        case "prior_predictive" | "information", "rows":
            return result_errors.compare_exact_values(*tables)
        case "agreement" | "model_recovery", "rows":
            return result_errors.compare_replicates(*tables)
        case "seulab-simulation", "rows":
            return result_errors.compare_replicates(*map(score_simulation, tables))
        case "model_recovery", "confusion":
            return result_errors.compare_estimates(*tables)
        case "plan", "curve":
            return [
                *result_errors.compare_plan_checks(*tables),
                *result_errors.compare_plan_sizes(*tables),
            ]
        case ("posterior_draws", "rows") | ("seulab-case-study", "draws"):
            return result_errors.compare_draws(*tables)
        case "seulab-case-study", "checks" | "regression_checks":
            return result_errors.compare_checks(*tables)
        case "seulab-case-study", _ if tables[0].columns.str.endswith("q50").any():
            return result_errors.compare_posterior_summaries(*tables)
    return []


def compare_result(expected_directory, actual_directory, study):
    """Return one result's metrics, and the names of the tables that were not compared."""
    directories = expected_directory, actual_directory
    records = [load_complete_record(directory) for directory in directories]
    if not all(records):
        sys.exit(f"error: {directories[records.index(None)]} is corrupt")
    if records[0].get("key") != records[1].get("key"):
        sys.exit(f"error: {expected_directory} and {actual_directory} have different keys")
    tables = list(map(read_tables, directories, records, strict=True))
    task, parts, skipped_names = records[0].get("task", records[0]["format"]), [], []
    for name in tables[0]:
        if comparisons := list(compare_table(name, task, *tables, study)):
            parts.append(pd.concat(comparisons).assign(table=name))
        else:
            skipped_names.append(name)
    (expected, fit_count), (actual, _) = map(count_unconverged, records, tables, strict=True)
    # Only an increase is a disagreement: beyond three Poisson errors, and a fraction of the fits.
    max_increase = 3 * math.sqrt(2 * expected) + _MAX_UNCONVERGED_FRACTION * fit_count
    error = 0 if actual - expected > max_increase else math.inf
    row = {"label": "", "metric": "unconverged", "expected": expected, "actual": actual}
    parts.append(pd.DataFrame([row | {"error": error, "table": "record"}]))
    # A family of one parameter is in two tables.
    return pd.concat(parts).drop_duplicates(
        ["label", "metric", "expected", "actual"]
    ), skipped_names


def compare_directories(expected_directory, actual_directory, *, is_partial):
    """Return the metrics of the results that both hold, and the tables not compared, by study."""
    names = [
        {path.parent.relative_to(directory).as_posix() for path in directory.glob("**/record.json")}
        for directory in (expected_directory, actual_directory)
    ]
    if not (common_names := sorted(names[0] & names[1])):
        sys.exit(f"error: {expected_directory} and {actual_directory} have no result in common")
    if (unmatched_names := sorted(names[0] ^ names[1])) and not is_partial:
        sys.exit(f"error: only one side has {', '.join(unmatched_names)}; --partial skips them")
    print(f"{len(common_names)} results are in both, and {len(unmatched_names)} in only one.")
    specs, parts, skipped = Project(expected_directory.parent).results, [], {}
    for name in common_names:
        study = specs[name].study if name in specs else None
        rows, skipped_names = compare_result(
            expected_directory / name, actual_directory / name, study
        )
        study_name = name if name.startswith("case_studies/") else name.rpartition("/")[0]
        parts.append(rows.assign(study=study_name, result=name))
        skipped.setdefault(study_name, set()).update(skipped_names)
    rows = pd.concat(parts, ignore_index=True).dropna(subset=["expected", "actual"], how="all")
    difference = rows["actual"] - rows["expected"]
    # A value that only one side has is a disagreement.
    return rows.assign(
        z=(difference / rows["error"]).mask(difference == 0, 0).fillna(np.inf)
    ), skipped


def summarize_studies(rows, threshold):
    """Return a row per study. `rms_z` is about 1 where errors are tight, and less for bounds."""
    is_count = rows["metric"] == "unconverged"
    counts = rows[is_count].groupby("study")[["expected", "actual"]].sum().astype(int)
    summary = rows.groupby("study").agg(
        results=("result", "nunique"),
        metrics=("z", "size"),
        max_z=("z", lambda z: z.abs().max()),
        disagreeing=("z", lambda z: (z.abs() > threshold).sum()),
    )
    sampled = rows[~is_count & ~rows["metric"].str.startswith("prior_")]
    summary.insert(2, "rms_z", np.sqrt((sampled["z"] ** 2).groupby(sampled["study"]).mean()))
    return summary.join(counts.add_suffix("_unconverged"))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("expected", type=Path)
    parser.add_argument("actual", type=Path)
    parser.add_argument("--out", type=Path, help="a CSV file for every metric")
    parser.add_argument("--partial", action="store_true", help="skip results that one side lacks")
    arguments = parser.parse_args(argv)
    rows, skipped = compare_directories(
        arguments.expected.resolve(), arguments.actual.resolve(), is_partial=arguments.partial
    )
    if arguments.out:
        rows.to_csv(arguments.out, index=False)
    threshold = math.sqrt(2 * math.log(2 * len(rows) / _FALSE_ALARM_RATE))  # Hoeffding, Bonferroni.
    summary = summarize_studies(rows, threshold)
    worst = rows.loc[rows["z"].abs().nlargest(_WORST_ROW_COUNT).index]
    columns = ["result", "table", "label", "metric", "expected", "actual", "error", "z"]
    print(summary.round(2).to_string(), end="\n\n")
    print(worst[columns].to_string(index=False, float_format="{:.4g}".format), end="\n\n")
    for study_name, table_names in skipped.items():
        # The tables of a recovery's replicates give the errors of its metrics.
        if table_names := sorted(table_names - {"rows", "scores"}):
            print(f"Not compared in {study_name}: {', '.join(table_names)}")
    failure_count = summary["disagreeing"].sum()
    print(
        f"{failure_count} of {len(rows)} metrics differ by over {threshold:.1f} Monte Carlo errors."
    )
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
