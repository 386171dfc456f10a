"""Validate a formula's right side, and expand it into terms with formulaic's parser.

Formulas come from shared study files, and formulaic would run their calls as Python. It therefore
sees only placeholders, numbers, operators and `FUNCTIONS`, and is never asked to evaluate a call.
"""

import ast
import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
lazy from formulaic.errors import FormulaicError
lazy from formulaic.parser import DefaultFormulaParser
lazy from formulaic.parser.types import ASTNode, Token

from seulab.data.factors import CONDITION, PLAIN_NAME_PATTERN, SUBJECT, quote_name
from seulab.data.trials import MENU_SIZE, TRIAL
from seulab.errors import InputError
lazy from seulab.data.readers.raw_table import normalize_column_name

#: The function that makes a variable categorical. It must enclose a whole factor of a term.
CATEGORICAL = "C"
FUNCTIONS: dict[str, np.ufunc] = {
    "I": np.positive,
    "log": np.log,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "abs": np.abs,
}
OPERATORS = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
}
#: The limit on a formula's coefficients.
MAX_TERMS = 200
_MAX_TOKENS, _MAX_INTERACTION_ORDER, _MAX_EXPANDED_TERMS = 200, 5, 10_000
_TOKEN_PATTERN = re.compile(
    rf"`(?P<quoted>[^`]+)`|(?P<function>{PLAIN_NAME_PATTERN})\s*\(|(?P<name>{PLAIN_NAME_PATTERN})"
    r"|(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<operator>\*\*|[-+*/:^()])|(?P<invalid>\S)"
)
_SUBJECT_ADVICE = "subject effects are automatic in the default model and in h_m01"


class Expression(NamedTuple):
    """The right side of a formula. In `terms`, the variable at index i is called ``v{i}``."""

    #: The text, with standard spacing.
    text: str
    variable_names: tuple[str, ...]
    #: The factors of each term but the intercept, as Python source. Main effects come first.
    terms: tuple[tuple[str, ...], ...]

    def get_variable_name(self, placeholder: str) -> str:
        """Return the name that `placeholder` stands for."""
        return self.variable_names[int(placeholder[1:])]

    def format_source(self, source: str, format_name: Callable[[str], str] = str) -> str:
        """Return a factor's `source` with the variables' names for their placeholders."""
        return re.sub(
            r"\bv\d+\b", lambda match: format_name(self.get_variable_name(match[0])), source
        )


@lru_cache
def parse_expression(text: str) -> Expression:
    """Parse the right side of a formula, or raise `InputError`."""
    names: list[str] = []
    tokens, sources = [], []
    for match in _TOKEN_PATTERN.finditer(text):
        kind = str(match.lastgroup)
        token = source = _normalize_token(kind, match[kind])
        if kind in ("name", "quoted"):
            names += [token] * (token not in names)
            source = f"v{names.index(token)}"
            token = quote_name(token)
        tokens.append(token)
        sources.append(source)
        if len(tokens) > _MAX_TOKENS:
            raise InputError(f"it has more than {_MAX_TOKENS} names, numbers and operators")
    for name in names:
        validate_variable_name(name)
    return Expression(_join_tokens(tokens), tuple(names), _expand_terms(" ".join(sources)))


def validate_variable_name(name: str) -> None:
    """Raise if `name` is that of the subject factor."""
    if name == SUBJECT:
        raise InputError(f"the subject cannot be a term: {_SUBJECT_ADVICE}")


def _normalize_token(kind: str, token: str) -> str:
    if kind == "invalid" and token == "|":
        raise InputError(f"remove the term with '|': {_SUBJECT_ADVICE}")
    if kind == "invalid":
        raise InputError(f"unexpected {token!r}; put a column name that contains it in backticks")
    if kind == "function":
        if token not in (names := [CATEGORICAL, *FUNCTIONS]):
            raise InputError(f"unknown function '{token}'; choose from {', '.join(names)}")
        return f"{token}("
    if kind in ("name", "quoted"):
        names = [SUBJECT, CONDITION, TRIAL, MENU_SIZE]
        names_by_key = {normalize_column_name(name): name for name in names}
        return names_by_key.get(normalize_column_name(token), token)
    return "**" if token == "^" else token


def _join_tokens(tokens: list[str]) -> str:
    """Join `tokens`, with spaces around the binary operators + - * and /."""
    return "".join(
        f" {token} " if token in "+-*/" and previous[-1] not in "(+-*/:" else token
        for previous, token in zip(["(", *tokens], tokens, strict=False)
    )


def _expand_terms(source: str) -> tuple[tuple[str, ...], ...]:
    parser = DefaultFormulaParser()
    try:
        _count_expanded_terms(parser.get_ast(source))
        terms = [tuple(f.expr for f in term.factors) for term in parser.get_terms(source).root]
    except InputError:
        raise
    # An empty operand, as in `a / (b - b)`, fails inside formulaic with one of the last two.
    except FormulaicError, SyntaxError, TypeError, StopIteration:
        raise InputError(
            "invalid syntax; join terms with +, and write a:b or a * b for an interaction, "
            "I(a / 10) for arithmetic, and backticks around a name with spaces"
        ) from None
    if ("1",) not in terms:
        raise InputError("the intercept cannot be removed; omit the 0 or -1")
    terms.remove(("1",))
    for term in terms:
        if len(term) > _MAX_INTERACTION_ORDER:
            raise InputError(f"an interaction may have at most {_MAX_INTERACTION_ORDER} variables")
        for factor in term:
            _validate_factor(factor)
    if len(terms) > MAX_TERMS:
        raise InputError(f"it has {len(terms):,} terms; the limit is {MAX_TERMS}")
    return tuple(sorted(terms, key=len))


def _count_expanded_terms(node: ASTNode | Token) -> int:
    """Return a bound on the terms that `node` expands to, and raise if that would take long."""
    if isinstance(node, Token):
        return 1
    symbol, counts = node.operator.symbol, [_count_expanded_terms(child) for child in node.args]
    count = sum(counts) + math.prod(counts) * (symbol in ("*", ":"))
    if symbol == "**":
        exponent = str(node.args[1])
        if exponent not in map(str, range(1, _MAX_INTERACTION_ORDER + 1)) or counts[0] == 1:
            raise InputError(
                f"outside I(), ** crosses a sum of terms up to an order from 1 to "
                f"{_MAX_INTERACTION_ORDER}; for a power, write I(x**2)"
            )
        count = counts[0] ** int(exponent)
    if count > _MAX_EXPANDED_TERMS:
        raise InputError(f"it expands to too many terms; the limit is {MAX_TERMS}")
    return count


def _validate_factor(source: str) -> None:
    """Raise unless `source` is a variable, or a call on arithmetic that reads a variable."""
    if not re.search(r"\bv\d", source):
        raise InputError(f"the factor {source} reads no column; scale a column as in I(2 * x)")
    root = ast.parse(source, mode="eval").body
    for node in ast.walk(root):
        match node:
            case ast.Call(ast.Name(name), [_], []):
                is_valid = name in FUNCTIONS or (name == CATEGORICAL and node is root)
            case _:
                node_types = ast.BinOp, ast.UnaryOp, ast.Constant, ast.Name, ast.Load
                is_valid = isinstance(node, node_types) or type(node) in OPERATORS
        if not is_valid:
            raise InputError(
                "a function takes one argument, made of columns, numbers and + - * / **, and "
                f"{CATEGORICAL}() cannot be inside another"
            )
