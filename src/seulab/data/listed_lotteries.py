"""Lotteries that a study file lists one by one, with their amounts or ambiguity."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from seulab.data.lotteries import LotteryPool, rank_outcomes, spread_outcomes, stack_rows
from seulab.data.problems import MAX_CONSEQUENCES, find_invalid_lotteries
from seulab.errors import InputError
from seulab.settings import ONE_OR_MANY, Settings

_Numbers = Annotated[tuple[float, ...], ONE_OR_MANY, Field(max_length=MAX_CONSEQUENCES)]


class ListedLottery(Settings):
    """One entry of `lotteries`. Without `x`, `p` has the worst consequence first."""

    x: _Numbers = ()
    p: _Numbers = (1.0,)
    ambiguity: float = Field(0, ge=0, le=1)

    @model_validator(mode="after")
    def _validate_outcomes(self) -> Self:
        if len(self.p) != len(self.x) and (self.x or len(self.p) < 2):
            raise ValueError("give each amount in x a probability in p; only a sure x needs no p")
        if find_invalid_lotteries(np.array([self.p]))[0]:
            raise ValueError(f"p should be non-negative and sum to 1, got {list(self.p)}")
        outcomes = {x for x, p in zip(self.x or range(len(self.p)), self.p, strict=True) if p}
        if self.ambiguity and len(outcomes) != 2:
            raise ValueError(
                f"ambiguity needs two outcomes of positive probability, got {len(outcomes)}"
            )
        return self


class LotteryList(Settings):
    """The key `lotteries`, as a list of mappings."""

    lotteries: tuple[ListedLottery, ...]


def stack_lotteries(lotteries: Sequence[ListedLottery], *, is_spread: bool) -> LotteryPool:
    """Convert `lotteries` to arrays. If `is_spread`, every listed amount is a consequence."""
    first = lotteries[0]
    for number, lottery in enumerate(lotteries, start=1):
        if bool(lottery.x) != bool(first.x):
            raise InputError(f"lotteries[{number}]: give x to all lotteries or to none")
        if not first.x and len(lottery.p) != len(first.p):
            raise InputError(f"lotteries[{number}]: without x, p needs {len(first.p)} entries")
    levels = np.array([lottery.ambiguity for lottery in lotteries])
    ambiguity = levels if levels.any() else None
    p = stack_rows([lottery.p for lottery in lotteries])
    if not first.x:
        return LotteryPool(p, None, ambiguity)
    x = stack_rows([lottery.x for lottery in lotteries])
    consequences = np.unique(x[~np.isnan(x)])
    p, x = rank_outcomes(p, x)
    if is_spread:
        if len(consequences) > MAX_CONSEQUENCES:
            raise InputError(
                "lotteries: their distinct amounts are the uncertain alternatives' consequences; "
                f"there are {len(consequences):,}, and the limit is {MAX_CONSEQUENCES}"
            )
        p, x = spread_outcomes(p, x, consequences)
    return LotteryPool(p, x, ambiguity)
