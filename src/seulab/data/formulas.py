"""Model formulas, such as ``alpha ~ condition + menu_size``, and their columns of predictors."""

import ast
import itertools
import math
import re
import reprlib
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
lazy import formulaic
lazy import pandas as pd

from seulab.arrays import FloatArray
from seulab.data import formula_syntax
from seulab.data.factors import (
    CONDITION,
    MISSING_LEVEL,
    Factor,
    PredictorColumns,
    PredictorTerm,
    quote_name,
)
from seulab.data.formula_syntax import MAX_TERMS, Expression, parse_expression
from seulab.data.trials import Variable
from seulab.errors import InputError, format_suggestion, prefix_errors
lazy from seulab.data.readers.raw_table import normalize_column_name

#: The limit on problems x terms.
_MAX_MATRIX_SIZE = 25_000_000


class Formula(NamedTuple):
    """A parameter, and the expression of its predictors."""

    parameter: str
    expression: str

    def __str__(self) -> str:
        return f"{self.parameter} ~ {self.expression}"

    @property
    def variable_names(self) -> list[str]:
        """The variables that the expression reads."""
        return list(parse_expression(self.expression).variable_names)

    def drop_variables(self, names: Collection[str]) -> Formula:
        """Return this formula without the terms that read any of `names`."""
        expression, keys = parse_expression(self.expression), set(map(normalize_column_name, names))
        dropped = {
            f"v{index}"
            for index, name in enumerate(expression.variable_names)
            if normalize_column_name(name) in keys
        }
        terms = (":".join(term) for term in expression.terms)
        source = " + ".join(t for t in terms if dropped.isdisjoint(re.findall(r"\w+", t))) or "1"
        return parse_formula(f"{self.parameter} ~ {expression.format_source(source, quote_name)}")

    def mark_categorical(self, names: Collection[str]) -> Formula:
        """Return this formula with C() around each of `names` that is a whole factor of a term."""
        expression = parse_expression(self.expression)
        keys = set(map(normalize_column_name, names))
        marked = {
            f"v{index}": f"{formula_syntax.CATEGORICAL}(v{index})"
            for index, name in enumerate(expression.variable_names)
            if normalize_column_name(name) in keys
        }
        if not marked.keys() & set(itertools.chain(*expression.terms)):
            return self
        source = " + ".join(":".join(marked.get(f, f) for f in term) for term in expression.terms)
        return parse_formula(f"{self.parameter} ~ {expression.format_source(source, quote_name)}")


class _CodedFactor(NamedTuple):
    """One factor of an interaction, or a main effect."""

    label: str
    values: Variable
    #: The index of the first level with a column: 1 if the reference level has none.
    first_level: int = 0

    @property
    def levels(self) -> range | tuple[None]:
        """The index of each level that has a column, or only None for a number."""
        if isinstance(self.values, Factor):
            return range(self.first_level, len(self.values.levels))
        return (None,)


def parse_formula(text: str) -> Formula:
    """Validate `text` and normalise its spaces, or raise `InputError`. Nothing is evaluated."""
    parameter, tilde, expression = (part.strip() for part in text.partition("~"))
    quoted_text = reprlib.Repr(maxstring=100).repr(text)
    if not (parameter and tilde and expression):
        raise InputError(f"expected 'PARAMETER ~ PREDICTORS', got {quoted_text}")
    with prefix_errors(quoted_text):
        return Formula(parameter.lower(), parse_expression(expression).text)


def encode_formula(formula: Formula, variables: Mapping[str, Variable]) -> PredictorColumns:
    """Return a column per term, with a value per problem and without the intercept.

    A term whose variables are all categorical has a level: ``a:b`` has the levels ``x:y``. Any
    other interaction has its levels in its name, as in ``(a=x):trial``.
    """
    expression = parse_expression(formula.expression)
    variables = {name: _find_variable(name, variables) for name in expression.variable_names}
    factors = {
        source: _evaluate_factor(source, expression, variables)
        for source in dict.fromkeys(itertools.chain(*expression.terms))
    }
    products = _select_contrasts(expression, factors)
    term_count = sum(math.prod(len(factor.levels) for factor in product) for product in products)
    problem_count = max((len(_get_array(f.values)) for f in factors.values()), default=1)
    if term_count > (max_count := min(MAX_TERMS, _MAX_MATRIX_SIZE // problem_count)):
        widest = max(factors.values(), key=lambda factor: len(factor.levels))
        cause = f"; '{widest.label}' has {len(widest.levels):,} levels" * (len(widest.levels) > 1)
        raise InputError(
            f"it has {term_count:,} terms, and the limit for {problem_count:,} choices is "
            f"{max_count}{cause}"
        )
    columns: PredictorColumns = {}
    for product in products:
        for levels in itertools.product(*(factor.levels for factor in product)):
            term, values = _build_column(product, levels)
            if term in columns:
                raise InputError(f"the term '{term.name}' occurs twice; remove one")
            columns[term] = values
    return columns


def _get_array(variable: Variable) -> np.ndarray:
    return variable.indices if isinstance(variable, Factor) else variable


def _find_variable(name: str, variables: Mapping[str, Variable]) -> Variable:
    """Return the variable that `name` matches as a column name, if it has no missing value."""
    names_by_key = {normalize_column_name(candidate): candidate for candidate in variables}
    match = name if name in variables else names_by_key.get(normalize_column_name(name))
    if match is None:
        raise InputError(f"there is no variable '{name}'; {format_suggestion(name, variables)}")
    variable = variables[match]
    if isinstance(variable, Factor):
        formula_syntax.validate_variable_name(variable.name)
        is_missing = variable.indices == MISSING_LEVEL
    else:
        is_missing = ~np.isfinite(variable)
    if is_missing.any():
        raise InputError(f"{name} is missing for {is_missing.sum():,} of the choices")
    return variable


def _evaluate_factor(
    source: str, expression: Expression, variables: Mapping[str, Variable]
) -> _CodedFactor:
    """Evaluate a variable or a call. A factor keeps its own name, whatever the formula calls it."""
    node, is_categorical = ast.parse(source, mode="eval").body, False
    match node:
        case ast.Call(ast.Name(formula_syntax.CATEGORICAL), [argument]):
            node, is_categorical = argument, True
    label = expression.format_source(ast.unparse(node))
    if isinstance(node, ast.Name):
        values = variables[label]
    else:
        values = _evaluate_arithmetic(node, expression, variables)
    if isinstance(values, Factor) and not is_categorical:
        _validate_categorical(values)
    elif not isinstance(values, Factor) and is_categorical:
        values = convert_to_factor(label, values)
    if isinstance(values, Factor) and len(values.levels) < 2:
        raise InputError(f"the term '{label}' is the same for every choice")
    return _CodedFactor(values.name if isinstance(values, Factor) else label, values)


def convert_to_factor(name: str, values: FloatArray) -> Factor:
    """Return a factor with a level per distinct number, in ascending order, as ``C(name)`` does."""
    numbers, indices = np.unique(values + 0.0, return_inverse=True)
    levels = tuple(repr(number).removesuffix(".0") for number in numbers.tolist())
    return Factor(name, levels, indices)


def _validate_categorical(factor: Factor) -> None:
    """Raise if `factor` looks like a numeric column with a mistyped cell."""
    is_text = np.isnan(factor.parse_levels())
    if factor.name != CONDITION and 0 < is_text.sum() < (~is_text).sum():
        raise InputError(
            f"{factor.name} holds numbers, but also '{factor.levels[is_text.argmax()]}'; correct "
            f"that, or write C({factor.name}) for categories"
        )


def _evaluate_arithmetic(
    root: ast.expr, expression: Expression, variables: Mapping[str, Variable]
) -> FloatArray:
    """Evaluate a validated syntax tree, and raise if the result is not finite."""
    numbers: dict[str, FloatArray] = {}

    def evaluate_node(node: ast.expr) -> FloatArray:
        match node:
            case ast.Name(placeholder):
                name = expression.get_variable_name(placeholder)
                return numbers.setdefault(name, _convert_to_numbers(name, variables[name]))
            case ast.Call(ast.Name(name), operands):
                function = formula_syntax.FUNCTIONS[name]
            case ast.BinOp(left, operator, right):
                function, operands = formula_syntax.OPERATORS[type(operator)], [left, right]
            case ast.UnaryOp(sign, operand):
                function, operands = formula_syntax.OPERATORS[type(sign)], [operand]
            case _:
                return np.array(float(ast.unparse(node)))
        return np.asarray(function(*map(evaluate_node, operands)))

    with np.errstate(all="ignore"):
        values = evaluate_node(root)
        is_invalid = ~np.isfinite(values**2)  # Standardising a column squares it.
    for index in np.flatnonzero(is_invalid)[:1]:
        inputs = " and ".join(f"{name} is {column[index]:g}" for name, column in numbers.items())
        label = expression.format_source(ast.unparse(root))
        raise InputError(f"{label} is {values[index]:g} where {inputs}, which cannot be fitted")
    return values


def _convert_to_numbers(name: str, variable: Variable) -> FloatArray:
    if not isinstance(variable, Factor):
        return variable
    numbers = variable.parse_levels()
    for index in np.flatnonzero(np.isnan(numbers))[:1]:
        raise InputError(f"arithmetic needs numbers, but {name} holds '{variable.levels[index]}'")
    return numbers[variable.indices]


def _select_contrasts(
    expression: Expression, factors: dict[str, _CodedFactor]
) -> list[list[_CodedFactor]]:
    """Return the products of factors that give a matrix of full rank, as formulaic selects them.

    The selection depends only on which factors are categorical, so it is made on two rows.
    """
    names = {source: f"f{index}" for index, source in enumerate(factors)}
    by_name = {names[source]: factor for source, factor in factors.items()}
    frame = pd.DataFrame(
        {
            name: pd.Categorical([0, 1]) if isinstance(factor.values, Factor) else [0.0, 1.0]
            for name, factor in by_name.items()
        },
        index=range(2),
    )
    terms = (":".join(names[source] for source in term) for term in expression.terms)
    model_spec = formulaic.Formula(" + ".join(["1", *terms])).get_model_matrix(frame).model_spec
    return [
        [by_name[f.factor.expr]._replace(first_level=int(f.reduced)) for f in scoped_term.factors]
        for structure in model_spec.structure
        for scoped_term in structure.scoped_terms
        if scoped_term.factors
    ]


def _build_column(
    product: list[_CodedFactor], level_indices: tuple[int | None, ...]
) -> tuple[PredictorTerm, FloatArray]:
    values, levels, labels = np.ones(1), [], []
    for factor, index in zip(product, level_indices, strict=True):
        if isinstance(factor.values, Factor) and index is not None:
            values = values * (factor.values.indices == index)
            levels.append(factor.values.levels[index])
            labels.append(f"({factor.label}={levels[-1]})")
        else:
            values = values * _get_array(factor.values)
            labels.append(factor.label)
    if len(levels) < len(product):
        return PredictorTerm(":".join(labels)), values
    return PredictorTerm(":".join(factor.label for factor in product), ":".join(levels)), values
