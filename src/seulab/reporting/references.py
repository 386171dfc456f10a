"""The works that a report's methods paragraph may cite, in APA style."""

from typing import NamedTuple


class Reference(NamedTuple):
    """A work's in-text `citation`, and its `entry` in a reference list."""

    citation: str
    entry: str


REFERENCES = {
    # The model
    "helzner2026": Reference(
        "Helzner, 2026",
        "Helzner, J. (2026). SEU Sensitivity Project. "
        "https://jeffhelzner.github.io/seu-sensitivity/",
    ),
    "prelec1998": Reference(
        "Prelec, 1998",
        "Prelec, D. (1998). The probability weighting function. Econometrica, 66(3), 497–527. "
        "https://doi.org/10.2307/2998573",
    ),
    "tversky1992": Reference(
        "Tversky & Kahneman, 1992",
        "Tversky, A., & Kahneman, D. (1992). Advances in prospect theory: Cumulative "
        "representation of uncertainty. Journal of Risk and Uncertainty, 5(4), 297–323. "
        "https://doi.org/10.1007/BF00122574",
    ),
    # Sampling and its diagnostics
    "neal2011": Reference(
        "Neal, 2011",
        "Neal, R. M. (2011). MCMC using Hamiltonian dynamics. In S. Brooks, A. Gelman, G. Jones, "
        "& X.-L. Meng (Eds.), Handbook of Markov chain Monte Carlo (pp. 113–162). Chapman and "
        "Hall/CRC. https://doi.org/10.1201/b10905-6",
    ),
    "carpenter2017": Reference(
        "Carpenter et al., 2017",
        "Carpenter, B., Gelman, A., Hoffman, M. D., Lee, D., Goodrich, B., Betancourt, M., "
        "Brubaker, M., Guo, J., Li, P., & Riddell, A. (2017). Stan: A probabilistic programming "
        "language. Journal of Statistical Software, 76(1), 1–32. "
        "https://doi.org/10.18637/jss.v076.i01",
    ),
    "vehtari2021": Reference(
        "Vehtari et al., 2021",
        "Vehtari, A., Gelman, A., Simpson, D., Carpenter, B., & Bürkner, P.-C. (2021). "
        "Rank-normalization, folding, and localization: An improved R-hat for assessing "
        "convergence of MCMC. Bayesian Analysis, 16(2), 667–718. "
        "https://doi.org/10.1214/20-BA1221",
    ),
    # Leave-one-out cross-validation
    "vehtari2017": Reference(
        "Vehtari et al., 2017",
        "Vehtari, A., Gelman, A., & Gabry, J. (2017). Practical Bayesian model evaluation using "
        "leave-one-out cross-validation and WAIC. Statistics and Computing, 27(5), 1413–1432. "
        "https://doi.org/10.1007/s11222-016-9696-4",
    ),
    # Simulation-based calibration, and parameter and model recovery
    "modrak2023": Reference(
        "Modrák et al., 2023",
        "Modrák, M., Moon, A. H., Kim, S., Bürkner, P., Huurre, N., Faltejsková, K., Gelman, A., "
        "& Vehtari, A. (2023). Simulation-based calibration checking for Bayesian computation: "
        "The choice of test quantities shapes sensitivity. arXiv. "
        "https://doi.org/10.48550/arXiv.2211.02383",
    ),
    "sailynoja2022": Reference(
        "Säilynoja et al., 2022",
        "Säilynoja, T., Bürkner, P.-C., & Vehtari, A. (2022). Graphical test for discrete "
        "uniformity and its applications in goodness-of-fit evaluation and multiple sample "
        "comparison. Statistics and Computing, 32, 32. https://doi.org/10.1007/s11222-022-10090-6",
    ),
    "sailynoja2025": Reference(
        "Säilynoja et al., 2025",
        "Säilynoja, T., Schmitt, M., Bürkner, P.-C., & Vehtari, A. (2025). Posterior SBC: "
        "Simulation-based calibration checking conditional on data. arXiv. "
        "https://doi.org/10.48550/arXiv.2502.03279",
    ),
    "wilson2019": Reference(
        "Wilson & Collins, 2019",
        "Wilson, R. C., & Collins, A. G. E. (2019). Ten simple rules for the computational "
        "modeling of behavioral data. eLife, 8, e49547. https://doi.org/10.7554/eLife.49547",
    ),
    # Power averaged over a prior, and optimal designs
    "ohagan2005": Reference(
        "O'Hagan et al., 2005",
        "O'Hagan, A., Stevens, J. W., & Campbell, M. J. (2005). Assurance in clinical trial "
        "design. Pharmaceutical Statistics, 4(3), 187–201. https://doi.org/10.1002/pst.175",
    ),
    "chaloner1995": Reference(
        "Chaloner & Verdinelli, 1995",
        "Chaloner, K., & Verdinelli, I. (1995). Bayesian experimental design: A review. "
        "Statistical Science, 10(3), 273–304. https://doi.org/10.1214/ss/1177009939",
    ),
}


def format_citation(*keys: str) -> str:
    """Return the parenthetical citation of `keys`, as in ``(Neal, 2011; Prelec, 1998)``."""
    return f"({'; '.join(REFERENCES[key].citation for key in keys)})"


def find_cited_keys(text: str) -> list[str]:
    """Return the keys of the references that `text` cites."""
    return [key for key, reference in REFERENCES.items() if reference.citation in text]
