"""Keep secrets out of what pronk prints and stores: passwords in URIs, and values whose keys are named like one."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

HIDDEN = "***"
SHORTEST = 4  # characters of a secret that is also hidden wherever else it turns up; a shorter one would garble text

Path = tuple[str | int, ...]

_NAME = r"(?:pass(?:word|wd|phrase)|pwd|secret|token|(?:api|access|secret|private|license)[_-]?key|authorization)"
_SECRET_KEY = re.compile(rf"(?!(?:pad|bos|eos|unk|sep|cls|mask)_token).*{_NAME}", re.IGNORECASE)
_IN_TEXT = (
    re.compile(r"(://[^/:@\s]*:)(\S*)(?=@)"),
    re.compile(rf"([?&;][\w-]*{_NAME}=)([^&;\s\"']*)", re.IGNORECASE),
)
_REFERENCE = re.compile(r"\$\{[\w.:]+\}")  # says where a secret is, not what

# Those of every config that this process has seen, since an env's error may quote one anywhere.
_seen: set[str] = set()


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(tree, dict | list | tuple):
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(child, (*path, key))
    else:
        yield path, tree


def _is_named_secret(path: Path, value: Any) -> bool:
    """A number is a secret only as a password, since games have tokens and secrets too."""
    names = [key.lower() for key in path if isinstance(key, str)]
    if not names or names[0] == "policies" or value == "" or _REFERENCE.fullmatch(str(value)):
        return False
    if isinstance(value, str):
        return bool(_SECRET_KEY.fullmatch(names[-1])) or "credentials" in names
    return type(value) is int and names[-1].endswith(("password", "passwd", "pwd"))


def secrets_in(path: Path, value: Any) -> list[str]:
    """Of one value in a config."""
    if _is_named_secret(path, value):
        return [str(value)]
    found = [match[2] for pattern in _IN_TEXT for match in pattern.finditer(value)] if isinstance(value, str) else []
    return [secret for secret in found if secret and not _REFERENCE.fullmatch(secret)]


def remember(tree: Any) -> None:
    for path, value in leaves(tree):
        forms = {form for secret in secrets_in(path, value) for form in (secret, unquote(secret))}
        _seen.update(form for form in forms if len(form) >= SHORTEST)


def hide_passwords(text: str) -> str:
    for pattern in _IN_TEXT:
        text = pattern.sub(lambda m: m[0] if not m[2] or _REFERENCE.fullmatch(m[2]) else m[1] + HIDDEN, text)
    return text


def redact(text: str) -> str:
    """For free text, such as an error or a name."""
    for secret in sorted(_seen, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return hide_passwords(text)


def redacted(tree: Any, path: Path = ()) -> Any:
    """For a config, whose other values must stay exactly as they are."""
    if isinstance(tree, dict):
        return {key: redacted(value, (*path, key)) for key, value in tree.items()}
    if isinstance(tree, list | tuple):
        return [redacted(value, (*path, index)) for index, value in enumerate(tree)]
    if _is_named_secret(path, tree):
        return HIDDEN
    return hide_passwords(tree) if isinstance(tree, str) else tree
