"""Comma-separated lists of names, as flags and keyword arguments take them."""


def split_names(names: str) -> list[str]:
    """Returns the non-empty elements of the comma-separated `names`, without outer spaces."""
    return [name.strip() for name in names.split(",") if name.strip()]
