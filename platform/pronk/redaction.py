"""Keep secrets out of what pronk prints and stores: passwords in URIs, and values whose keys are named like one."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

HIDDEN = "***"
SHORTEST = 4  # characters of a secret that is also hidden wherever else it turns up; a shorter one would garble text

Path = tuple[str | int, ...]

_PASSWORD = re.compile(
    r".*(pass(word|wd|phrase)|pwd|(api|access|secret|private|license)[_-]?key|authorization"
    r"|(api|access|auth|bearer|client|refresh|session|hf)[_-]?(token|secret))"
)
# Games and texts have tokens and secrets too.
_TOKEN = re.compile(r"(?!(pad|bos|eos|unk|sep|cls|mask|start|end|stop|goal|player)[_-]?token$).*(token|secret)")
_PIECE = re.compile(r".{1,3}|[A-Za-z]{1,5}|<\S{1,20}>|\[\w{1,20}\]")  # such as X, blue, <eos> or [CLS]
_URL = re.compile(r"://(?:(?!://)\S)*")
_PARAMETER = re.compile(r"(?<=[?&;])([\w-]+)=([^&;\s\"']+)")
_REFERENCE = re.compile(r"\$\{[\w.:]+\}")  # says where a secret is, not what

# Those of every config that this process has seen, since an env's error may quote one anywhere.
_seen: set[str] = set()


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(tree, dict | list | tuple):
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(child, (*path, key))
    else:
        yield path, tree


def _names_a_secret(name: str, text: str) -> bool:
    if not text or _REFERENCE.fullmatch(text):
        return False
    if _PASSWORD.fullmatch(name := name.lower()):
        return True
    return bool(_TOKEN.fullmatch(name)) and (text == HIDDEN or not _PIECE.fullmatch(text))


def _is_named_secret(path: Path, value: Any) -> bool:
    """A number is a secret only as a password."""
    names = [key.lower() for key in path if isinstance(key, str)]
    if not names or names[0] == "policies":
        return False
    if isinstance(value, str):
        is_marked = value == HIDDEN and names[-1].endswith(("token", "secret"))  # whichever rule hid it
        return is_marked or _names_a_secret("password" if "credentials" in names else names[-1], value)
    return type(value) is int and names[-1].endswith(("password", "passwd", "pwd"))


def _password_in(url: str) -> str:
    """Of a URL from its `://` on."""
    plain = _REFERENCE.sub(lambda reference: "0" * len(reference[0]), url)  # a reference has a colon of its own
    try:
        parts = urlsplit(f"x{plain}")
        _ = parts.port  # raises unless the host is followed by a port or by nothing
        user = parts.netloc.rpartition("@")[0]
    except ValueError:  # its password has a / or a [ that is not escaped, as database drivers allow
        user = plain.removeprefix("://").rpartition("@")[0]
    name, colon, _ = user.partition(":")
    return url.removeprefix("://")[len(name + colon) : len(user)]


def _secret_spans(text: str) -> Iterator[tuple[int, int]]:
    for url in _URL.finditer(text):
        if (password := _password_in(url[0])) and not _REFERENCE.fullmatch(password):
            start = url.start() + url[0].index(f":{password}@", 1) + 1
            yield start, start + len(password)
    yield from (one.span(2) for one in _PARAMETER.finditer(text) if _names_a_secret(one[1], one[2]))


def secrets_in(path: Path, value: Any) -> list[str]:
    """Of one value in a config."""
    if _is_named_secret(path, value):
        return [str(value)]
    return [value[start:end] for start, end in _secret_spans(value)] if isinstance(value, str) else []


def remember(tree: Any) -> None:
    for path, value in leaves(tree):
        forms = {form for secret in secrets_in(path, value) for form in (secret, unquote(secret))}
        _seen.update(form for form in forms if len(form) >= SHORTEST)


def remembered() -> set[str]:
    """For `remember_all` in another process."""
    return set(_seen)


def remember_all(secrets: set[str]) -> None:
    _seen.update(secrets)


def hide_passwords(text: str) -> str:
    shown = []
    hidden_to = 0
    for start, end in sorted(_secret_spans(text)):
        if start >= hidden_to:
            shown += [text[hidden_to:start], HIDDEN]
        hidden_to = max(hidden_to, end)
    return "".join([*shown, text[hidden_to:]])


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
