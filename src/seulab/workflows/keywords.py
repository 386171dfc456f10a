"""Keyword handling for the public functions and the command line."""


def drop_unset_keywords(**keywords: object) -> dict[str, object]:
    """Return the `keywords` that are not None, so that settings apply their own defaults."""
    return {name: value for name, value in keywords.items() if value is not None}
