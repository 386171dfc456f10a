"""The settings from which a design is generated: the ``design`` section of a study file."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from seulab.data.factors import SUBJECT
from seulab.data.listed_lotteries import ListedLottery, LotteryList, stack_lotteries
from seulab.data.problems import (
    MAX_CELLS,
    MAX_CONDITIONS,
    MAX_CONSEQUENCES,
    MAX_FEATURES,
    MAX_PROBLEMS,
    MAX_SLOTS,
)
from seulab.errors import InputError, format_suggestion, prefix_errors
from seulab.settings import ONE_OR_MANY, Settings

MAX_POOL_SIZE = 10_000
#: The limit on cells x R x D.
MAX_FEATURE_VALUES = 20_000_000

Seed = Annotated[int, Field(ge=0, lt=2**63)]
_Count = Annotated[int, Field(ge=0, le=MAX_PROBLEMS)]
_PoolSize = Annotated[int, Field(ge=0, le=MAX_POOL_SIZE)]
_CellCounts = Annotated[tuple[_Count, ...], ONE_OR_MANY, Field(min_length=1)]
#: The kinds of generated lotteries with amounts. `lotteries` takes one of them, or a list.
LOTTERY_KINDS = ("gains", "losses", "mixed")
#: Larger menus of similar lotteries of which none is dominated take long to generate.
_MAX_GENERATED_MENU_SIZE = 8
_AMOUNT_KEYS = ("max_amount", "ambiguous_fraction", "ambiguity_levels")
#: The names that `features` and `lotteries` accept as an alternative to a matrix.
_GENERATOR_NAMES = {
    "features": ("normal", "uniform"),
    "lotteries": ("dirichlet", "sure_vs_gamble", *LOTTERY_KINDS),
}
#: The keys that hold each matrix's row and column counts.
_SHAPE_KEYS = {"features": ("R", "D"), "lotteries": ("S", "K")}


class _Matrix(Settings):
    rows: tuple[tuple[float, ...], ...]


class Extension(Settings):
    """Problems, and optionally alternatives, appended to a design. Counts are per cell."""

    M: _Count = 0
    N: _Count = 0
    R: _PoolSize = 0
    mix: bool = False


class GeneratorSettings(Settings):
    """How to generate a design; see the study file reference for each key."""

    K: int = Field(ge=2, le=MAX_CONSEQUENCES)
    M: _CellCounts = (0,)
    D: int = Field(0, ge=0, le=MAX_FEATURES)
    R: _PoolSize = 0
    N: _CellCounts = (0,)
    S: _PoolSize = 0
    mixed_problems: _CellCounts = (0,)
    min_alts_per_problem: int = Field(2, ge=2)
    max_alts_per_problem: int = Field(5, ge=2)
    #: Each of these two is one of `_GENERATOR_NAMES`, or a matrix. `lotteries` may also be a tuple
    #: of `ListedLottery`, and any of `LOTTERY_KINDS` are always in a tuple.
    features: Any = "normal"
    lotteries: Any = "dirichlet"
    lottery_concentration: float = Field(1, ge=0.05, le=1e4)
    max_amount: float = Field(100, ge=0.01, le=1e12)
    ambiguous_fraction: float = Field(0, ge=0, le=1)
    ambiguity_levels: Annotated[
        tuple[Annotated[float, Field(gt=0, le=1)], ...], ONE_OR_MANY, Field(min_length=1)
    ] = (0.25, 0.5, 0.75)
    #: The risky problems, each as the numbers, from 1, of listed lotteries.
    menus: tuple[tuple[int, ...], ...] = ()
    #: Each factor's levels. A plain cell count is stored as one factor with the name "".
    cells: dict[str, tuple[str, ...]] = {"": ("1",)}
    cell_features: Literal["shared", "own"] = "shared"
    predictors: dict[str, tuple[float, ...]] = {}
    extensions: tuple[Extension, ...] = ()
    seed: Seed = 0

    @model_validator(mode="before")
    @classmethod
    def _infer_sizes_from_matrices(cls, content: Any) -> Any:
        if not isinstance(content, dict):
            return content
        content = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in content.items()}
        for key, shape_keys in _SHAPE_KEYS.items():
            rows = content.get(key)
            if isinstance(rows, list | tuple) and rows and isinstance(rows[0], list | tuple):
                content = dict(zip(shape_keys, (len(rows), len(rows[0])), strict=True)) | content
        return content

    @model_validator(mode="before")
    @classmethod
    def _infer_defaults_from_lotteries(cls, content: Any) -> Any:
        if not isinstance(content, dict):
            return content
        defaults: dict[str, Any] = {}
        if isinstance(menus := content.get("menus"), list | tuple) and menus:
            defaults["N"] = len(menus)
        entries = content.get("lotteries")
        if isinstance(entries, str):  # A misspelt kind would otherwise be reported as a missing K.
            with prefix_errors("lotteries"):
                _validate_kind(entries, _GENERATOR_NAMES["lotteries"])
        if _is_kind_list(entries):
            defaults |= {"K": 2, "max_alts_per_problem": content.get("min_alts_per_problem", 2)}
        elif _is_lottery_list(entries):
            lotteries = LotteryList.parse({"lotteries": entries}).lotteries
            is_spread = bool(content.get("R")) or not isinstance(content.get("features", ""), str)
            shape = stack_lotteries(lotteries, is_spread=is_spread).probabilities.shape
            for key, size in zip("SK", shape, strict=True):
                if content.get(key, size) != size:
                    raise ValueError(f"{key} is {content[key]}, but the lotteries give {size}")
                defaults[key] = size
        return defaults | content

    @field_validator("features", "lotteries")
    @classmethod
    def _parse_name_or_matrix(cls, value: Any, info: ValidationInfo) -> object:
        if info.field_name == "lotteries" and _is_kind_list(value):
            kinds = [value] if isinstance(value, str) else value
            return tuple(_validate_kind(str(kind), LOTTERY_KINDS) for kind in kinds)
        if info.field_name == "lotteries" and _is_lottery_list(value):
            return LotteryList.parse({"lotteries": value}).lotteries
        if not isinstance(value, str):
            return _Matrix.parse({"rows": value}).rows
        return _validate_kind(value, _GENERATOR_NAMES[str(info.field_name)])

    @field_validator("cells", mode="before")
    @classmethod
    def _parse_levels(cls, value: object) -> dict[str, tuple[str, ...]]:
        factors = value if isinstance(value, Mapping) else {"": value}
        level_names = {}
        for factor, levels in factors.items():
            if isinstance(levels, int) and 1 <= levels <= MAX_CELLS:
                levels = range(1, levels + 1)
            elif not isinstance(levels, list | tuple) or not levels:
                raise ValueError(f"expected a count from 1 to {MAX_CELLS:,} or a list of levels")
            if any(isinstance(level, list | dict) for level in levels):
                raise ValueError(f"the levels of '{factor}' should be names or numbers")
            level_names[factor] = tuple(map(str, levels))
            if len(set(level_names[factor])) < len(levels):
                raise ValueError(f"'{factor}' lists a level twice")
        if math.prod(map(len, level_names.values())) > MAX_CELLS:
            raise ValueError(f"the factors make more than {MAX_CELLS:,} cells")
        return level_names

    @model_validator(mode="after")
    def _validate_feasibility(self) -> Self:
        self._validate_cells()
        self._validate_generated_amounts()
        self._validate_menus()
        self._validate_pools()
        for key, (row_key, column_key) in _SHAPE_KEYS.items():
            rows, shape = getattr(self, key), (getattr(self, row_key), getattr(self, column_key))
            is_matrix = not (isinstance(rows, str) or _is_kind_list(rows) or _is_lottery_list(rows))
            if is_matrix and {(len(rows), len(row)) for row in rows} != {shape}:
                raise ValueError(
                    f"{key} should have {row_key} = {shape[0]} rows of "
                    f"{column_key} = {shape[1]} numbers"
                )
        return self

    def _validate_cells(self) -> None:
        counts = {"M": self.M, "N": self.N, "mixed_problems": self.mixed_problems}
        for key, values in (counts | self.predictors).items():
            if len(values) != self.cell_count and (len(values) > 1 or key not in counts):
                raise ValueError(f"{key} has {len(values)} values for {self.cell_count} cells")
        term_count = sum(len(self.cells[name]) - 1 for name in self.coded_factor_names)
        if term_count > MAX_CONDITIONS:
            raise ValueError(
                f"cells: the factors have {term_count:,} predictor terms, and the limit is "
                f"{MAX_CONDITIONS:,}; name a factor of decision makers '{SUBJECT}'"
            )
        problem_count = sum(sum(self.broadcast_counts(values)) for values in counts.values())
        problem_count += self.cell_count * sum(
            extension.M + extension.N for extension in self.extensions
        )
        if problem_count == 0:
            raise ValueError("there are no problems: set M (uncertain) or N (risky)")
        has_pairs = self.lotteries == "sure_vs_gamble" or bool(self.menus)  # Or larger menus.
        pair_count = sum(self.broadcast_counts(self.N)) * has_pairs
        mean_size = (self.min_alts_per_problem + self.max_alts_per_problem) / 2
        slot_count = 2 * pair_count + mean_size * (problem_count - pair_count)
        if problem_count > MAX_PROBLEMS or slot_count > MAX_SLOTS:
            raise ValueError(
                f"{problem_count:,} problems is too many: the limits are {MAX_PROBLEMS:,} problems "
                f"and {MAX_SLOTS:,} menu slots"
            )
        pool_size = self.R + sum(extension.R for extension in self.extensions)
        if self.cell_count * pool_size * self.D > MAX_FEATURE_VALUES:
            raise ValueError(f"cells x R x D is above the limit of {MAX_FEATURE_VALUES:,}")
        if self.cell_features == "own" and not isinstance(self.features, str):
            raise ValueError("cell_features: own needs generated features, not a matrix")

    def _validate_generated_amounts(self) -> None:
        if not self.lottery_kinds:
            for key in _AMOUNT_KEYS:
                if getattr(self, key) != type(self).model_fields[key].default:
                    raise ValueError(f"{key} needs lotteries: gains, losses or mixed")
            return
        prefix = f"lotteries: {', '.join(self.lottery_kinds)}"
        if self.R or any(extension.R for extension in self.extensions):
            raise ValueError(f"{prefix} has too many amounts for uncertain alternatives; list them")
        if self.S:
            raise ValueError(f"{prefix} generates lotteries for each of the N problems; remove S")
        if self.max_alts_per_problem > _MAX_GENERATED_MENU_SIZE:
            raise ValueError(
                f"{prefix} allows max_alts_per_problem up to {_MAX_GENERATED_MENU_SIZE}"
            )
        if max(self.N) + sum(extension.N for extension in self.extensions) > MAX_POOL_SIZE:
            raise ValueError(f"{prefix} allows N up to {MAX_POOL_SIZE:,} per cell")
        default_levels = type(self).model_fields["ambiguity_levels"].default
        if self.ambiguity_levels != default_levels and not self.ambiguous_fraction:
            raise ValueError("ambiguity_levels needs an ambiguous_fraction above 0")

    def _validate_menus(self) -> None:
        if self.menus and (isinstance(self.lotteries, str) or self.lottery_kinds):
            raise ValueError("menus needs a list of lotteries, whose numbers it gives")
        for number, menu in enumerate(self.menus, start=1):
            if len(set(menu)) < max(2, len(menu)) or min(menu) < 1 or max(menu) > self.S:
                raise ValueError(
                    f"menus[{number}]: expected two or more distinct numbers of lotteries, from 1 "
                    f"to {self.S}, got {list(menu)}"
                )

    def _validate_pools(self) -> None:
        min_size, max_size = self.min_alts_per_problem, self.max_alts_per_problem
        if min_size > max_size:
            raise ValueError(
                f"min_alts_per_problem = {min_size} is above the maximum of {max_size}"
            )
        has_uncertain = any(self.M) or any(
            extension.M and not extension.R for extension in self.extensions
        )
        has_risky = any(self.N) or any(extension.N for extension in self.extensions)
        has_mixed = any(self.mixed_problems)
        pools = [("R", self.R)] if has_uncertain else []
        has_random_menus = self.lotteries != "sure_vs_gamble" and not self.has_menu_sequence
        pools += [("S", self.S)] if has_risky and has_random_menus else []
        pools += [("R + S", self.R + self.S)] if has_mixed else []
        pools += [
            ("the extension's R", extension.R)
            for extension in self.extensions
            if extension.R and not extension.mix
        ]
        for key, pool_size in pools:
            if pool_size < max_size:
                raise ValueError(
                    f"menus have up to {max_size} alternatives (max_alts_per_problem), "
                    f"but there are only {key} = {pool_size} alternatives"
                )
        if has_mixed and not (self.R and self.S):
            raise ValueError("mixed_problems needs both R and S")
        if not self.D and (self.R or any(extension.R for extension in self.extensions)):
            raise ValueError("uncertain alternatives need features: set D to 1 or more")
        if self.lotteries == "sure_vs_gamble" and has_risky and min_size > 2:
            raise ValueError("sure_vs_gamble makes pairs, so min_alts_per_problem should be 2")
        if self.lotteries == "sure_vs_gamble" and not 3 <= self.K <= self.S + 1:
            raise ValueError("sure_vs_gamble needs K of 3 or more and S of K - 1 or more")

    def to_record(self) -> dict[str, Any]:
        """Return, in plain types, the keys that `parse` needs to restore these settings."""
        # These defaults depend on other keys.
        keys = {"max_alts_per_problem"} if self.lottery_kinds else {"N"} if self.menus else set()
        record = self.model_dump(mode="json", exclude_defaults=True)
        return record | self.model_dump(mode="json", include=keys)

    @property
    def lottery_kinds(self) -> tuple[str, ...]:
        """The kinds of generated lotteries with amounts, if there are any."""
        return self.lotteries if _is_kind_list(self.lotteries) else ()

    @property
    def listed_lotteries(self) -> tuple[ListedLottery, ...]:
        """The lotteries, if they are listed as mappings."""
        return self.lotteries if _is_lottery_list(self.lotteries) else ()

    @property
    def has_menu_sequence(self) -> bool:
        """Whether every cell takes its risky problems from the start of one sequence."""
        return bool(self.menus or self.lottery_kinds)

    @property
    def cell_count(self) -> int:
        """The number of cells."""
        return math.prod(map(len, self.cells.values()))

    @property
    def coded_factor_names(self) -> list[str]:
        """The factors with predictor terms. Those of many subjects would take quadratic memory."""
        uncoded_names = ("", SUBJECT) if self.cell_count > MAX_CONDITIONS else ("",)
        return [name for name in self.cells if name not in uncoded_names]

    def broadcast_counts(self, counts: tuple[int, ...]) -> tuple[int, ...]:
        """Return a count per cell, repeating `counts` if it has length 1."""
        return counts * self.cell_count if len(counts) == 1 else counts


def _validate_kind(kind: str, valid_kinds: tuple[str, ...]) -> str:
    if kind.lower() not in valid_kinds:
        raise InputError(f"unknown kind '{kind}'; {format_suggestion(kind, valid_kinds)}")
    return kind.lower()


def _is_kind_list(value: object) -> bool:
    """Return whether `value` is one of `LOTTERY_KINDS`, or a list of names."""
    if isinstance(value, str):
        return value.lower() in LOTTERY_KINDS
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], str)


def _is_lottery_list(value: object) -> bool:
    return isinstance(value, list | tuple) and any(
        isinstance(entry, Mapping | ListedLottery) for entry in value
    )
