"""Users' names and texts inside the SQL and the TOML that we write."""

import json
import re

# Quotes, comments and names are matched too, so that a $ inside one is left alone.
PARAMETER = re.compile(
    r"""[eE]'(?:[^'\\]|\\.)*'|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|(\$\w*\$).*?\1|\w[\w$]*"""
    r"|\$(?P<name>[^\W\d]\w*)",
    re.DOTALL,
)


def quoted(name: str) -> str:
    """A name as SQL has it."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """A text as SQL has it."""
    return "'" + text.replace("'", "''") + "'"


def as_toml(value: object) -> str:
    """JSON's strings, numbers and lists are TOML's too. A dict becomes an inline table."""
    return json.dumps(value, ensure_ascii=False, separators=(", ", " = "))
