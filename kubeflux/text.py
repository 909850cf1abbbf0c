"""Makes text from outside safe to show."""


def printable(text: str) -> str:
    """Escape control characters, so that a name from a file or a cluster cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def inert(text: str) -> str:
    """For a cell of a CSV file. A spreadsheet would run one that begins as a formula does."""
    return "'" * text.startswith(("=", "+", "-", "@")) + printable(text)
