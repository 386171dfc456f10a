"""Run each subcommand. The imports are lazy, so `--help` and input errors are quick."""

import argparse
from pathlib import Path

from seulab.errors import InputError
from seulab.workflows.keywords import drop_unset_keywords
lazy from seulab.io.spreadsheets import write_csv
lazy from seulab.studies.study_file import read_condition
lazy from seulab.workflows.adaptive.tree import build_tree, write_tree
lazy from seulab.workflows.design import alpha_prior, optimize, trial_list
lazy from seulab.workflows.fit.api import fit
lazy from seulab.workflows.fit.comparison_text import format_comparison
lazy from seulab.workflows.fit.prediction_output import (
    format_prediction_summary,
    validate_output_path,
)
lazy from seulab.workflows.fit.result import FitResult
lazy from seulab.workflows.fit.startup import start_fit_worker, start_prediction_worker
lazy from seulab.workflows.plan.api import plan
lazy from seulab.workflows.plan.contents import format_warnings
lazy from seulab.workflows.recover.sweep import recover_conditions

_EXIT_SUCCESS = 0
#: The fit, or too many fits of a recovery, did not converge; or the plan has no reliable size.
_EXIT_FAILURE = 1


def _join_lists(lists: list[str] | None) -> str | None:
    """Join the comma-separated values of a repeated option."""
    return None if lists is None else ",".join(lists)


def _merge_pairs(pairs: list[tuple[str, str]] | None) -> dict[str, str] | None:
    """Merge the KEY=VALUE pairs of a repeated option."""
    return None if pairs is None else dict(pairs)


def run_recover(options: argparse.Namespace) -> int:
    """Recover each condition, and return the exit status."""
    overrides = drop_unset_keywords(
        engine=options.engine, replicates=options.replicates, compare=_join_lists(options.compare)
    )
    has_converged = True
    for summary in recover_conditions(
        options.study, overrides, options.out, cores=options.cores, progress=not options.quiet
    ):
        print(summary.text, end="\n\n", flush=True)
        has_converged &= summary.has_converged
    print(f"Results and reports are in {options.out}")
    return _EXIT_SUCCESS if has_converged else _EXIT_FAILURE


def run_fit(options: argparse.Namespace) -> int:
    """Fit a table, and return the exit status."""
    start_fit_worker()  # Before the imports of `fit`.
    location = f"The report is {options.out / 'report.html'}"
    result = fit(
        options.data,
        out=options.out,
        consequences=options.consequences,
        features=_join_lists(options.features),
        probabilities=_join_lists(options.probabilities),
        amounts=_join_lists(options.amounts),
        columns=_merge_pairs(options.column),
        wide=options.wide,
        sheet=options.sheet,
        path_pattern=options.path_pattern,
        filter=options.filter,
        outside_option=options.outside_option,
        model=options.model,
        include=_join_lists(options.include),
        exclude=_join_lists(options.exclude),
        formula=options.formula,
        priors=_merge_pairs(options.prior),
        pooling=_merge_pairs(options.pooling),
        predictors=_join_lists(options.predictors),
        compare=options.compare,
        level=options.level,
        chains=options.chains,
        draws=options.draws,
        seed=options.seed,
        max_attempts=options.max_attempts,
        engine=options.engine,
        cores=options.cores,
        overwrite=options.overwrite,
        progress=not options.quiet,
        on_main_fit=lambda fitted: print(f"{fitted}\n\n{location}; comparing now.\n", flush=True),
    )
    summary = result if options.compare is None else "\n".join(format_comparison(result))
    print(f"{summary}\n\n{location}")
    return _EXIT_SUCCESS if result.converged else _EXIT_FAILURE


def run_predict(options: argparse.Namespace) -> int:
    """Write predictions, and return the exit status."""
    start_prediction_worker()
    validate_output_path(options.out, overwrite=options.overwrite)
    result = FitResult.load(options.fit)
    table = result.predict(
        options.table, columns=_merge_pairs(options.column), wide=options.wide, sheet=options.sheet
    )
    write_csv(options.out, table)
    print(format_prediction_summary(result, table, options.out))
    return _EXIT_SUCCESS if result.converged else _EXIT_FAILURE


def run_plan(options: argparse.Namespace) -> int:
    """Find a size, and return the exit status."""
    parameter, value = options.width or options.effect or (None, None)
    result = plan(
        options.study,
        pilot=options.pilot,
        parameter=parameter,
        width=options.width and value,
        effect=options.effect and value,
        ratio=options.ratio,
        distinguish=options.distinguish,
        power=options.power,
        level=options.level,
        within=options.within,
        replicates=options.replicates,
        engine=options.engine,
        vary=options.vary,
        most=options.most,
        out=options.out,
        cores=options.cores,
        progress=not options.quiet,
    )
    print(f"{result}\n\nThe report is {options.out / 'report.html'}")
    return _EXIT_SUCCESS if result.size and not format_warnings(result) else _EXIT_FAILURE


def run_prior(options: argparse.Namespace) -> int:
    """Print a prior, and return the exit status."""
    study, (low, high) = read_condition(options.study), options.best
    for key, prior in alpha_prior(study, low, high, cores=1).items():
        print(f"{key}: {prior}")
    return _EXIT_SUCCESS


def run_optimize(options: argparse.Namespace) -> int:
    """Write an optimised design, and return the exit status."""
    _require_new_file(options.out)
    study = read_condition(options.study)
    design = optimize(study, options.target, cores=1)
    design.save(options.out)
    print(f"{design} is in {options.out}")
    return _EXIT_SUCCESS


def run_trials(options: argparse.Namespace) -> int:
    """Write a trial list, and return the exit status."""
    if options.out.suffix.lower() != ".csv":
        raise InputError(f"{options.out}: a list of trials is written as CSV; end its name in .csv")
    _require_new_file(options.out)
    table = trial_list(
        options.study, seed=options.seed, subjects=options.subjects, simulate=options.simulate
    )
    write_csv(options.out, table)
    print(f"{table['problem'].nunique():,} trials are in {options.out}")
    return _EXIT_SUCCESS


def run_adapt(options: argparse.Namespace) -> int:
    """Write a decision tree, and return the exit status."""
    _require_new_file(options.out)
    tree = build_tree(
        read_condition(options.study, None, **drop_unset_keywords(pilot=options.pilot)),
        trials=options.trials,
        target=_join_lists(options.target) or (),
        seed=options.seed,
        cores=options.cores,
        progress=not options.quiet,
    )
    write_tree(options.out, tree)
    print(
        f"A tree of {options.trials} trials for {', '.join(tree['target'])} is in {options.out}\n"
        f"To fit the answers: {tree['fit_command']}"
    )
    return _EXIT_SUCCESS


def _require_new_file(path: Path) -> None:
    """Raise if `path` exists: it may hold collected responses, or a design already in use."""
    if path.exists():
        raise InputError(f"{path} exists; name a new file, or remove it first")
