"""Keep passwords out of what pronk prints and stores."""

import re
from typing import Any

HIDDEN = "***"


def redact(text: str) -> str:
    """Hide the password of any URI in `text`."""
    text = re.sub(r"(://[^/:@\s]*:)[^\s]*@", rf"\1{HIDDEN}@", text)
    return re.sub(r"([?&](?:password|pwd)=)[^&\s\"']*", rf"\1{HIDDEN}", text, flags=re.IGNORECASE)


def redacted(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: redacted(value) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [redacted(value) for value in tree]
    return redact(tree) if isinstance(tree, str) else tree
