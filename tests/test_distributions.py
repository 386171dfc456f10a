import math

import numpy as np
import pytest
from scipy import stats

from seulab.model.distributions import HalfNormal, LogitNormal, LogNormal, Normal

SCIPY_EQUIVALENTS = {
    Normal: stats.norm,
    LogNormal: lambda location, scale: stats.lognorm(scale, scale=math.exp(location)),
    LogitNormal: lambda location, scale: stats.johnsonsb(-location / scale, 1 / scale),
    HalfNormal: lambda _, scale: stats.halfnorm(scale=scale),
}


@pytest.mark.parametrize("family", SCIPY_EQUIVALENTS)
@pytest.mark.parametrize(("location", "scale"), [(0, 0.1), (-4.5, 1.5), (2, 2), (1, 5)])
def test_summarize_matches_scipy(family, location, scale):
    expected = SCIPY_EQUIVALENTS[family](location, scale)
    actual = family(0 if family is HalfNormal else location, scale).summarize()
    points = expected.ppf([0.05, 0.95])
    np.testing.assert_allclose(actual, [expected.mean(), expected.std(), *points], rtol=1e-4)


@pytest.mark.parametrize(
    "text", ["logit-normal(-3, 1)", "Logit_Normal(−3,1)", "logitnormal( -3 , 1 )"]
)
def test_parse_accepts_spellings_of_logit_normal(text):
    assert LogitNormal.parse(text) == LogitNormal(-3, 1)
