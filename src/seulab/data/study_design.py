"""`StudyDesign`: problems that can be generated, extended, saved and loaded."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, Self

from seulab.arrays import FloatArray
from seulab.data import design_files, generation
from seulab.data.factors import ID_FACTORS
from seulab.data.generator_settings import Extension, GeneratorSettings
from seulab.data.presentation import build_trials
from seulab.data.problems import Problems
from seulab.data.trials import TRIAL, Trials, Variable
from seulab.errors import InputError
from seulab.settings import reject_unknown_keywords
lazy from seulab.data.choice_data import OUTSIDE_OPTION_NAME, ChoiceData

type Matrix = Sequence[Sequence[float]] | FloatArray
type LotteryKind = Literal["gains", "losses", "mixed"]
type Lotteries = (
    Literal["dirichlet", "sure_vs_gamble"]
    | LotteryKind
    | Sequence[LotteryKind]
    | Sequence[Mapping[str, float | Sequence[float]]]
    | Matrix
)
type Levels = int | Sequence[str | float]


@dataclass(frozen=True, eq=False, repr=False, init=False)
class StudyDesign(Problems):
    """The menus of a study, generated from the keys of a study file's ``design`` section.

    Parameters
    ----------
    K : int
        The number of consequences, from 2 to 20. Required, unless `lotteries` lists them. For
        generated amounts it is the largest number of outcomes of a lottery, by default 2.
    M, N, mixed_problems : int or sequence of int, default 0
        The number of uncertain, risky and mixed problems per cell. A mixed problem has at least
        one alternative of each kind. A sequence has one count for each cell.
    R, D : int, optional
        The number of uncertain alternatives, and of features. The default is the shape of
        `features` if that is a matrix, and otherwise 0.
    S : int, optional
        The number of lotteries. The default is the length of `lotteries` if that lists them,
        and otherwise 0.
    min_alts_per_problem, max_alts_per_problem : int, default 2 and 5
        The bounds, inclusive, of the uniform distribution of menu sizes. Generated amounts come
        in pairs by default.
    features : {"normal", "uniform"} or R x D matrix, default "normal"
        Standard normal, uniform on (-1, 1), or fixed features.
    lotteries : str, sequence or S x K matrix, default "dirichlet"
        Random lotteries; "sure_vs_gamble" for pairs of a sure middle consequence and a
        best-or-worst gamble; or fixed probabilities with the worst consequence first. For amounts:
        "gains", "losses", "mixed" or a list of those, which generate each menu's lotteries; or a
        list of mappings such as ``{"x": [10, 0], "p": [0.5, 0.5], "ambiguity": 0.25}``.
    lottery_concentration : float, default 1
        The Dirichlet concentration of random lotteries.
    max_amount : float, default 100
        The bound on generated gains and losses.
    ambiguous_fraction : float, default 0
        The fraction of generated menus that have an ambiguous lottery.
    ambiguity_levels : float or sequence of float, default (0.25, 0.5, 0.75)
        The fractions of the odds that those lotteries hide, in turn.
    menus : sequence of sequence of int, optional
        The risky problems, each as the numbers, from 1, of listed lotteries. `N` is then their
        count by default, and a larger `N` repeats them.
    cells : int, sequence or mapping, default 1
        The number of cells, their names, or crossed factors: a level count or level names for
        each factor name. Each named factor is treatment-coded against its first level.
    cell_features : {"shared", "own"}, default "shared"
        With "own", each cell has separate uncertain alternatives.
    predictors : mapping of str to sequence of float, optional
        Continuous predictors of log alpha, with one value per cell.
    extensions : sequence of mapping, optional
        Problems to append, each with the keys ``M``, ``N``, ``R`` and ``mix``. See `extend` and
        `extend_with_alternatives`.
    seed : int, default 0
        The seed of the features, lotteries and menus.

    Raises
    ------
    InputError
        If a keyword is unknown or a value is invalid.

    Examples
    --------
    >>> StudyDesign(M=25, K=3, D=5, R=15, seed=2026)
    StudyDesign(M=25, K=3, D=5, R=15, N=0, S=0, cells=1)
    >>> design = StudyDesign(N=10, K=3, S=6, cells={"agent": 2, "prompt": ["short", "long"]})
    >>> design.predictor_names
    ('agent=2', 'prompt=long')
    >>> StudyDesign(lotteries=[{"x": 4}, {"x": [10, 0], "p": [0.5, 0.5]}], menus=[[1, 2]]).amounts
    array([[ 4.,  4.],
           [ 0., 10.]])
    """

    #: The settings that generated the design, if any. Extensions use them too.
    recipe: GeneratorSettings | None = None
    #: For a design from a table or a fit: its positions, order and variables.
    trials: Trials | None = None
    #: For a design from a table or a fit: the columns of its features.
    feature_names: tuple[str, ...] = ()
    #: For a design from a table or a fit: the name of each member of the pool.
    alternative_names: tuple[str, ...] = ()

    @reject_unknown_keywords
    def __init__(
        self,
        /,
        *,
        K: int | None = None,
        M: int | Sequence[int] = 0,
        D: int | None = None,
        R: int | None = None,
        N: int | Sequence[int] | None = None,
        S: int | None = None,
        mixed_problems: int | Sequence[int] = 0,
        min_alts_per_problem: int = 2,
        max_alts_per_problem: int | None = None,
        features: Literal["normal", "uniform"] | Matrix = "normal",
        lotteries: Lotteries = "dirichlet",
        lottery_concentration: float = 1,
        max_amount: float = 100,
        ambiguous_fraction: float = 0,
        ambiguity_levels: float | Sequence[float] = (0.25, 0.5, 0.75),
        menus: Sequence[Sequence[int]] = (),
        cells: Levels | Mapping[str, Levels] = 1,
        cell_features: Literal["shared", "own"] = "shared",
        predictors: Mapping[str, Sequence[float]] | None = None,
        extensions: Sequence[Mapping[str, int]] = (),
        seed: int = 0,
    ) -> None:
        optional = {"K": K, "D": D, "R": R, "N": N, "S": S, "predictors": predictors}
        optional["max_alts_per_problem"] = max_alts_per_problem
        recipe = GeneratorSettings.parse(
            {
                **{key: value for key, value in optional.items() if value is not None},
                "M": M,
                "mixed_problems": mixed_problems,
                "min_alts_per_problem": min_alts_per_problem,
                "features": features,
                "lotteries": lotteries,
                "lottery_concentration": lottery_concentration,
                "max_amount": max_amount,
                "ambiguous_fraction": ambiguous_fraction,
                "ambiguity_levels": ambiguity_levels,
                "menus": menus,
                "cells": cells,
                "cell_features": cell_features,
                "extensions": extensions,
                "seed": seed,
            }
        )
        vars(self).update(_get_fields(_generate_with_extensions(recipe)), recipe=recipe)

    @classmethod
    def from_problems(
        cls,
        problems: Problems,
        recipe: GeneratorSettings | None = None,
        *,
        variables: Mapping[str, Variable] = frozendict(),
    ) -> Self:
        """Wrap existing `problems`, with any `recipe` that generates them, or any `variables`."""
        design = cls.__new__(cls)
        vars(design).update(_get_fields(problems), recipe=recipe)
        if variables:
            vars(design).update(trials=build_trials(design, 0, variables))
        return design

    @classmethod
    def from_choices(cls, data: ChoiceData) -> Self:
        """Return the problems of `data` as they were presented, without the choices."""
        design = cls.from_problems(data.problems)
        vars(design).update(
            trials=data.trials,
            feature_names=data.feature_names,
            alternative_names=tuple(data.alternative_names),
        )
        return design

    @property
    def outside_index(self) -> int | None:
        """The index of the feature that marks a "none of these" alternative, if there is one."""
        names = self.feature_names
        return names.index(OUTSIDE_OPTION_NAME) if names and OUTSIDE_OPTION_NAME in names else None

    @property
    def variables(self) -> dict[str, Variable]:
        """Per problem: a table's variables, except for the factors, predictors and trial number."""
        own_names = {*ID_FACTORS, TRIAL, *self.predictor_names, *(f.name for f in self.factors)}
        variables = self.trials.variables if self.trials else {}
        return {name: values for name, values in variables.items() if name not in own_names}

    def get_trials(self, seed: int) -> Trials:
        """Return the table's presentation, or else that of ``seulab trials`` under `seed`."""
        return self.trials or build_trials(self, seed)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a design file.

        Parameters
        ----------
        path : str or Path
            A JSON file written by `save`, or plain Stan data.

        Returns
        -------
        StudyDesign
            The file's problems. Its recipe is ignored if it no longer generates them, as after
            an edit.

        Examples
        --------
        >>> design = StudyDesign.load("design.json")  # doctest: +SKIP
        """
        problems, recipe, _, variables = design_files.read_design(Path(path))
        with suppress(InputError):
            if recipe and _generate_with_extensions(recipe).digest == problems.digest:
                return cls.from_problems(problems, recipe)
        return cls.from_problems(problems, variables=variables)

    def save(self, path: str | Path) -> None:
        """Write the design as JSON.

        Parameters
        ----------
        path : str or Path
            The output file. An existing file is replaced atomically.

        Examples
        --------
        >>> StudyDesign(M=25, K=3, D=5, R=15).save("design.json")  # doctest: +SKIP
        """
        design_files.write_design(Path(path), self, self.recipe, self.variables)

    def extend(self, M: int = 0, *, N: int = 0) -> Self:
        """Append problems on the existing alternatives, or on further generated amounts.

        Parameters
        ----------
        M, N : int, default 0
            The number of uncertain and of risky problems to append to each cell.

        Returns
        -------
        StudyDesign
            A new design that begins with this design's problems.

        Examples
        --------
        >>> StudyDesign(M=25, K=3, D=5, R=15).extend(25)
        StudyDesign(M=50, K=3, D=5, R=15, N=0, S=0, cells=1)
        """
        return self._apply_extension(Extension.parse({"M": M, "N": N}))

    def extend_with_alternatives(self, M: int, R: int, *, mix: bool = False) -> Self:
        """Append uncertain alternatives, and problems on them.

        Parameters
        ----------
        M : int
            The number of uncertain problems to append to each cell.
        R : int
            The number of alternatives to append.
        mix : bool, default False
            Whether the new menus draw on all uncertain alternatives, or only on the new ones.

        Returns
        -------
        StudyDesign
            A new design that begins with this design's problems.

        Examples
        --------
        >>> StudyDesign(M=25, K=3, D=5, R=15).extend_with_alternatives(25, 15)
        StudyDesign(M=50, K=3, D=5, R=30, N=0, S=0, cells=1)
        """
        return self._apply_extension(Extension.parse({"M": M, "R": R, "mix": mix}))

    def _apply_extension(self, extension: Extension) -> Self:
        recipe = self.recipe
        if recipe:
            recipe = GeneratorSettings.parse(
                dict(recipe) | {"extensions": (*recipe.extensions, extension)}
            )
        problems = generation.extend_problems(
            Problems(**_get_fields(self)), extension, recipe or self._infer_recipe()
        )
        return self.from_problems(problems, recipe)

    def _infer_recipe(self) -> GeneratorSettings:
        """Return settings that extend a design without a recipe, on its features and menu sizes."""
        return GeneratorSettings.model_construct(
            K=self.K,
            D=self.D,
            features=(),
            min_alts_per_problem=int(self.sizes.min()),
            max_alts_per_problem=int(self.sizes.max()),
        )


def _generate_with_extensions(recipe: GeneratorSettings) -> Problems:
    problems = generation.generate_problems(recipe)
    for extension in recipe.extensions:
        problems = generation.extend_problems(problems, extension, recipe)
    return problems


def _get_fields(problems: Problems) -> dict[str, Any]:
    return {field.name: getattr(problems, field.name) for field in fields(Problems)}
