"""The subcommands' options."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from seulab.cli import commands
from seulab.versions import __version__

type _Subparsers = argparse._SubParsersAction[argparse.ArgumentParser]


def build_parser() -> argparse.ArgumentParser:
    """Return the parser. Its result's `run_command` is a function of `commands`."""
    parser = argparse.ArgumentParser(
        prog="seulab", description="Measure sensitivity to subjective expected utility."
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    _add_recover_command(subparsers)
    _add_fit_command(subparsers)
    _add_predict_command(subparsers)
    _add_plan_command(subparsers)
    _add_design_commands(subparsers)
    _add_adapt_command(subparsers)
    return parser


def _add_command(
    subparsers: _Subparsers,
    name: str,
    description: str,
    run_command: Callable[[argparse.Namespace], int],
) -> argparse.ArgumentParser:
    parser = subparsers.add_parser(name, help=description, description=description)
    parser.set_defaults(run_command=run_command)
    return parser


def _add_recover_command(subparsers: _Subparsers) -> None:
    description = "simulate and fit a study's replicates, to see what its design can recover"
    parser = _add_command(subparsers, "recover", description, commands.run_recover)
    parser.add_argument(
        "study",
        type=Path,
        metavar="STUDY.yaml|FIT_DIR",
        help="a study file; a table of trials; or a fit, for truths from its posterior",
    )
    _add_output_option(parser)
    parser.add_argument(
        "--compare",
        action="append",
        metavar="M1,M2",
        help="recover models: a component to add, no_COMPONENT to remove one, or a preset",
    )
    parser.add_argument("--replicates", type=int, metavar="N", help="overrides the study's")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    _add_engine_options(parser)


def _add_fit_command(subparsers: _Subparsers) -> None:
    description = "fit a table of real choices, check the fit, and write a report"
    parser = _add_command(subparsers, "fit", description, commands.run_fit)
    parser.add_argument(
        "data",
        nargs="+",
        metavar="DATA",
        help="tables (CSV, Excel, Stata, SPSS, JSON and others), a glob or a directory",
    )
    _add_output_option(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier fit in DIR")
    parser.add_argument("--quiet", action="store_true", help="show no progress")

    add_option = parser.add_argument_group("reading").add_argument
    add_list = partial(add_option, action="append", metavar="A,B")
    add_option("--consequences", type=int, metavar="K", help="needed unless there are lotteries")
    add_list("--features", help="feature columns; default: w1, w2, ...")
    add_list("--probabilities", help="lottery columns, worst first; default: p1, p2, ...")
    add_list("--amounts", help="the amount beside each probability, or none; default: x1, x2, ...")
    add_list("--column", type=_parse_pair, metavar="ROLE=NAME", help="e.g. subject=participant")
    add_option("--wide", type=Path, metavar="MAP.yaml", help="the mapping of a row-per-trial table")
    add_option("--sheet", metavar="NAME", help="the sheet of a workbook")
    add_option(
        "--path-pattern",
        metavar="REGEX",
        help=r"columns from each path, e.g. 'sub-(?P<subject>\d+)'",
    )
    add_list("--filter", metavar="'COLUMN=VALUE'", help="rows to use, e.g. task=choice or 'rt>0.2'")
    add_option("--outside-option", metavar="NAME", help="the 'none of these' alternative")

    add_option = parser.add_argument_group("model").add_argument
    add_list = partial(add_option, action="append", metavar="A,B")
    add_pairs = partial(add_list, type=_parse_pair, metavar="KEY=VALUE")
    add_option(
        "--model", metavar="NAME", help="a published preset; default: auto, built for the table"
    )
    add_list("--include", metavar="NAME", help="an optional model component, e.g. lapse")
    add_list("--exclude", metavar="NAME", help="a component to remove from the default model")
    add_list("--formula", metavar="'P ~ A + B'", help="e.g. 'alpha ~ condition + menu_size'")
    add_pairs("--prior", help="e.g. 'alpha=lognormal(3, 1)'; a number fixes a parameter")
    add_pairs("--pooling", help="beta or delta, =shared or =per_cell; or beta=partial")
    add_list("--predictors", help="numeric columns that may predict log alpha")
    add_option(
        "--compare",
        nargs="?",
        const="",
        metavar="M1,M2",
        help="leave-one-out against presets, a component added (NAME) or one removed (no_NAME)",
    )

    add_option = parser.add_argument_group("sampling").add_argument
    for name, default in (("chains", 4), ("draws", 1000), ("seed", 0)):
        add_option(f"--{name}", type=int, metavar="N", help=f"default: {default}")
    add_option(
        "--level",
        type=float,
        metavar="P",
        help="of the reported intervals; default: 0.9",
    )
    add_option("--max-attempts", type=int, metavar="N", help="limit the automatic retries")
    _add_engine_options(parser)


def _add_predict_command(subparsers: _Subparsers) -> None:
    description = "give a fit's choice probabilities, with intervals, on new menus"
    add_option = _add_command(subparsers, "predict", description, commands.run_predict).add_argument
    add_option("fit", type=Path, metavar="FIT_DIR")
    add_option("table", metavar="TABLE", help="laid out like the fitted table; it needs no choices")
    add_option("--out", type=Path, required=True, metavar="FILE.csv")
    add_option("--overwrite", action="store_true", help="replace earlier predictions in FILE.csv")
    add_option("--column", action="append", type=_parse_pair, metavar="ROLE=NAME")
    add_option("--wide", type=Path, metavar="MAP.yaml", help="default: the fit's layout")
    add_option("--sheet", metavar="NAME", help="the sheet of a workbook")


def _add_plan_command(subparsers: _Subparsers) -> None:
    description = "find how many problems or subjects reach a target"
    parser = _add_command(subparsers, "plan", description, commands.run_plan)
    parser.add_argument(
        "study",
        nargs="?",
        type=Path,
        metavar="STUDY.yaml|TRIALS.csv",
        help="default: the pilot's model and trials",
    )
    _add_output_option(parser)
    add_target = parser.add_mutually_exclusive_group(required=True).add_argument
    add_target(
        "--width",
        type=_parse_target,
        metavar="NAME=W",
        help="a mean interval width: delta=0.2, log_alpha=0.5, curvature:condition=0.3",
    )
    add_target("--ratio", type=float, help="a ratio of alpha between two conditions, to detect")
    add_target(
        "--effect",
        type=_parse_target,
        metavar="NAME=E",
        help="an effect to detect: curvature=0.2 between two conditions, or alpha:menu_size=-0.1",
    )
    add_target("--distinguish", metavar="COMPONENT", help="a component to detect, as in --compare")
    add_option = parser.add_argument
    add_option("--pilot", type=Path, metavar="FIT_DIR", help="a fit that describes the subjects")
    add_option("--power", type=float, help="the probability of detection; default: 0.8")
    add_option("--level", type=float, help="of the intervals; default: 0.9")
    add_option(
        "--within",
        action=argparse.BooleanOptionalAction,
        help="each subject meets both conditions; default: as in the design",
    )
    add_option(
        "--vary",
        choices=("problems", "subjects"),
        help="default: subjects if the pilot has several, and otherwise problems",
    )
    add_option("--most", type=int, metavar="N", help="default: 2000 problems, or 100 subjects")
    add_option("--replicates", type=int, metavar="N", help="the most fits per size; default: 1000")
    add_option("--quiet", action="store_true", help="show no progress")
    _add_engine_options(parser)


def _add_design_commands(subparsers: _Subparsers) -> None:
    description = "turn a belief about best choices into a prior"
    add_option = _add_command(subparsers, "prior", description, commands.run_prior).add_argument
    add_option("study", type=Path, metavar="STUDY.yaml")
    add_option(
        "--best", type=float, nargs=2, required=True, metavar=("LOW", "HIGH"), help="e.g. 0.6 0.9"
    )

    description = "choose the most informative menus"
    add_option = _add_command(
        subparsers, "optimize", description, commands.run_optimize
    ).add_argument
    add_option("study", type=Path, metavar="STUDY.yaml")
    add_option(
        "--for",
        dest="target",
        action="append",
        required=True,
        metavar="A,B",
        help="parameters, e.g. alpha, delta, curvature or loss_aversion,weighting",
    )
    add_option("--out", type=Path, required=True, metavar="DESIGN.json")

    description = "export a design as a counterbalanced list of trials"
    add_option = _add_command(subparsers, "trials", description, commands.run_trials).add_argument
    add_option("study", type=Path, metavar="STUDY.yaml|DESIGN.json")
    add_option("--out", type=Path, required=True, metavar="TRIALS.csv")
    add_option("--seed", type=int, default=0, metavar="N", help="of the order and positions")
    add_option("--subjects", type=int, metavar="N", help="repeat the design for N subjects")
    add_option("--simulate", action="store_true", help="fill in answers from the study's truths")


def _add_adapt_command(subparsers: _Subparsers) -> None:
    description = "export adaptive trials as a decision tree, which runs with no server"
    add_option = _add_command(subparsers, "adapt", description, commands.run_adapt).add_argument
    add_option("study", type=Path, metavar="STUDY.yaml")
    add_option("--trials", type=int, required=True, metavar="N", help="the depth, up to 14")
    add_option("--out", type=Path, required=True, metavar="TREE.json")
    add_option(
        "--for",
        dest="target",
        action="append",
        metavar="A,B",
        help="parameters, e.g. delta; default: all but those of the choice terms",
    )
    add_option("--pilot", type=Path, metavar="FIT_DIR", help="a fit, whose population is the prior")
    add_option("--seed", type=int, default=0, metavar="N", help="of the particles and positions")
    add_option("--cores", type=int, metavar="N", help="default: all available")
    add_option("--quiet", action="store_true", help="show no progress")


def _add_output_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="output directory")


def _add_engine_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--engine", choices=("jax", "stan"), help="default: jax")
    parser.add_argument("--cores", type=int, metavar="N", help="default: all available")


def _parse_pair(text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, got '{text}'")
    return key.strip(), value.strip()


def _parse_target(text: str) -> tuple[str, str]:
    """Split NAME=VALUE at the last equals sign, since a term such as condition=b has one."""
    name, separator, value = text.rpartition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got '{text}'")
    return name.strip(), value.strip()
