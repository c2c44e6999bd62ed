"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """Escape control characters, so that a name from a file cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
