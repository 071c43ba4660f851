"""The settings of a sweep, and their names."""

BASELINE = "baseline"


def heading(setting: str) -> tuple[str, str]:
    """The variable and its level, as a grid shows them."""
    name, _, level = setting.partition("=")
    return name, level


def in_words(setting: str) -> str:
    return " ".join(heading(setting)).strip()
