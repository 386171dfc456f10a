"""The parameters for which a design can be optimised, or a sample size planned."""

from seulab.errors import InputError, format_suggestion
from seulab.model import registry
from seulab.model.components.base import Term
from seulab.studies.study import Study


def list_target_names() -> list[str]:
    """Return alpha, delta, and the parameters of every term that a menu alone can inform."""
    names = (p.name for term in _list_menu_terms() for p in term.parameters)
    return ["alpha", "delta", *dict.fromkeys(names)]


def validate_estimated(study: Study, name: str) -> None:
    """Raise `InputError` unless the model of `study` estimates the target `name` on its design."""
    if name not in (valid_names := list_target_names()):
        raise InputError(f"'{name}' cannot be a target; {format_suggestion(name, valid_names)}")
    spec = study.spec
    if name in spec.fixed:
        raise InputError(f"priors.{name} is a number, so there is nothing to estimate; use truth")
    if name == "delta" and spec.has_power_utility:
        raise InputError("with power_utility there is no delta to learn; the target is curvature")
    if name == "delta" and study.posterior_spec.problems.K == 2:
        raise InputError("with K = 2 consequences there is no delta to learn")
    if name in ("alpha", "delta", *spec.prior_names):
        return
    term = next(t for t in _list_menu_terms() if any(p.name == name for p in t.parameters))
    if missing := term.find_missing_data(study.design, study.posterior_spec.trials):
        cause = f"{term.name} needs {missing}"
    elif {term.name, *registry.list_exclusive_terms(term.name)} & set(spec.include):
        cause = "no outcome is a loss" + ", without power_utility" * (not spec.has_power_utility)
        cause = "no outcome is a gain; use loss_weighting" if name == "weighting" else cause
    else:
        cause = f"add {term.name} to include"
    raise InputError(f"the study's model has no {name}: {cause}")


def _list_menu_terms() -> list[Term]:
    return [term for term in registry.TERMS if not (term.reads_positions or term.reads_history)]
