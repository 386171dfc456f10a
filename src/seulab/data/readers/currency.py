"""Separate typed amounts, such as -$5, 5 € or ($5.00), from their currencies."""

import re

import pandas as pd

_CURRENCY = r"[a-z]{0,2}\$|[¢£¥€₹₩₽₪₺₫฿]|usd|eur|gbp|chf|jpy|cny|cad|aud|inr|ecu"
_NUMBER = r"[-+]? *[\d.,][\d., ]*?"
_PREFIX_PATTERN = re.compile(rf"(?P<sign>[-+]?) *(?P<unit>{_CURRENCY}) *(?P<number>{_NUMBER})")
_SUFFIX_PATTERN = re.compile(rf"(?P<sign>)(?P<number>{_NUMBER}) *(?P<unit>{_CURRENCY})")


def split_currencies(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return lower-case `text` without currencies, and each cell's currency, "%" or "".

    Parentheses, as in accounts, and an en dash become a minus sign.
    """
    text = text.str.replace("\N{EN DASH}", "-").str.replace(r"^\((.+)\)$", r"-\1", regex=True)
    units = pd.Series("", text.index, dtype=object).mask(text.str.endswith("%"), "%")
    has_currency = text.str.contains(_CURRENCY)
    if has_currency.any():
        numbers, units[has_currency] = zip(*map(_split_cell, text[has_currency]), strict=True)
        text[has_currency] = list(numbers)
    return text, units


def _split_cell(cell: str) -> tuple[str, str]:
    match = _PREFIX_PATTERN.fullmatch(cell) or _SUFFIX_PATTERN.fullmatch(cell)
    return (match["sign"] + match["number"], match["unit"].upper()) if match else (cell, "")
