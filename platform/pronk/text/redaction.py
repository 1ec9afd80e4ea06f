"""Keep secrets out of what pronk prints and stores. A secret is known by its name, its place in a URL, or its form.

Every rule also knows its own stand-in, so a stored config shows which values have to be given again.
"""

import functools
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

HIDDEN = "***"
SHORTEST = 4  # A secret this long is also hidden wherever else it turns up. Hiding shorter ones would garble text.

Path = tuple[str | int, ...]
Span = tuple[int, int]

# These patterns are for names in snake case.
_OWNERS = (
    "api|access|secret|private|licen[cs]e|auth|app|application|account|admin|master|client|consumer|service|shared|"
    "subscription|signing|encryption|ssh|deploy|developer|db|database|sql|postgres|mysql|mongo|redis|smtp|ftp|proxy|"
    "wandb|comet|neptune|mlflow|clearml|databricks|hf|hugging_?face|kaggle|open_?ai|anthropic|claude|gemini|cohere|"
    "mistral|groq|llm|google|gcp|aws|azure|git_?hub|git_?lab|slack|discord|telegram|stripe|alpaca|binance|datadog|sentry"
)
_PASSWORD = re.compile(
    r".*(pass_?(word|wd|phrase|code)s?|pwd|(api|access|secret|private|license)_?keys?|authorization"
    r"|(api|access|auth|bearer|client|refresh|session|hf)_?(token|secret)s?)"
    rf"|(.*_)?(({_OWNERS})_?(keys?|pass|pat|token|secret)|pw|jwt|bearer|credentials?|creds)|pass"
)
# Games and texts have tokens and secrets too.
_TOKEN = re.compile(r"(?!(.*_)?(pad|bos|eos|unk|sep|cls|mask|start|end|stop|goal|player)_?token$).*(token|secret)")
_AUTH = re.compile(r"(.*_)?auth")
_DOUBTFUL = re.compile(
    r"(.*_)?(keys?|tokens?|secrets?|pass|password|pat|sas|sig|signature|cookies?|licen[cs]e|app_?id|session_?id)(_.*)?"
)
_ORDINARY = re.compile(
    r"(.*_)?(obs|observation|state|action|reward|cost|goal|info|mask|image|pixels?|camera|input|output|feature|label|"
    r"target|metric|sort|group|index|lookup|cache|hash|partition|primary|foreign|row|column|data|dataset|object|s3|"
    r"file|level|map|task|env|model|run|seed|rng|prng|random|public|pub)_keys?"
    r"|.*_(file|path|dir|folder|name|env|var|type|hash)"
)
_COPY = re.compile(r"_?\d+$|_(prod|dev|test|old|new|backup|value|str|string|b64|base64)$")  # as in `api_key_2`
# Every value under one of these keys counts as that kind of secret.
_HOLDERS = {"credentials": "password", "creds": "password", "secrets": "secret"}

# These are for values.
_PIECE = re.compile(r".{1,3}|[A-Za-z]{1,5}|<\S{1,20}>|\[\w{1,20}\]")  # such as X, blue, <eos> or [CLS]
_AUTH_MODE = re.compile(r"(?i)none|basic|digest|bearer|token|password|oauth2?|kerberos|true|false|default|disabled")
_UUID = re.compile(r"(?i)[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}")
_REFERENCE = re.compile(r"\$\{[\w.:]+\}")  # A reference says where a secret is, and not what it is.
# This matches a reference, or the word VALUE with which a message asks for a secret.
_POINTER = re.compile(rf"(?i)((bearer|basic|token) )?{_REFERENCE.pattern}|(?-i:VALUE)")
_URL = re.compile(r"(?<![\w+.-])([\w+.-]*)://((?:(?![\w+.-]{0,20}://)\S)*)")
_LOGIN_SCHEME = re.compile(r"(?i).*(ssh|ftps?|scp|rsync|smb|hdfs|sql.*|postgres.*|mongodb.*|abfss?|wasbs?)|git")
_STAND_IN = re.escape(HIDDEN)
_WORD = rf"{_STAND_IN}|(?:\$\{{[^{{}}]*\}}|[^\s,;&\"'\\])+"
# Each finds a name, and then its value.
_QUERY = re.compile(r"(?<=[?&;#])([\w.-]+)=([^&;\s\"']+)")
_SETTINGS = (
    re.compile(r"\$\{oc\.env:(\w+), *([^{}]+)\}"),
    re.compile(rf"(?<![^\s\"',;+({{])([\w.-]+)=[\"']?({_WORD})"),
    re.compile(rf"(?<![^\s\"'])(--[\w-]+) +[\"']?(?!-)({_WORD})"),
    re.compile(r"[\"']([\w-]+)[\"'] *: *[\"']([^\"'\\]+)[\"']"),
    re.compile(r"(?<![^\"'\n])(?i:(authorization|cookie|(?:[a-z]+-)+(?:key|token|secret))): *([^\"'\\\n]+)"),
)
# Each finds a secret by its form. Whatever comes before the group stays, and shows what kind of secret it was.
_FORMS = tuple(
    re.compile(rf"{before}({_STAND_IN}|{secret}){after}")
    for before, secret, after in (
        (
            r"(?<![A-Za-z\d])(?:gh[pousr]_|github_pat_|gl(?:pat|dt|rt)-|wandb_v1_|[sr]k_(?:live|test)_)",
            r"[\w-]{8,}",
            "",
        ),
        (r"\b(?:hf_|npm_|gsk_|dapi)", r"(?=[a-z]*[A-Z\d])[A-Za-z\d]{20,}", ""),
        (r"\b(?:sk-|xox[a-z]-|pypi-|tskey-|AIza|ya29\.)", r"(?=[a-z_-]*[A-Z\d])[\w-]{16,}", ""),
        (r"\bA[KS]IA", r"[A-Z\d]{16}\b", ""),
        (r"\beyJ", r"[\w-]{8,}\.[\w-]+\.[\w-]*|[\w+/-]{40,}=*", ""),
        (r"\b[Bb]earer ", r"(?![a-z]+(?![\w.~+/=-]))[\w.~+/=-]{6,}", ""),
        (r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----", r"(?s:.+?)(?=-----END|\Z)", ""),
        (r"://[^\s/]*hooks\.[^\s/]+/(?:services|workflows|triggers|hooks)/", r"[\w/-]+", ""),
        (r"://\S{1,200}?/(?:webhook(?:s|b2)?|with/key)/", r"(?=\S*\d)[\w@/-]{16,}", ""),
        (r"/bot\d+:", r"[\w-]{20,}", ""),
        (r"://\S{1,200}?/(?:t|tokens?|keys?|api[_-]?key|secret)/", r"(?=[\w-]*\d)[\w-]{16,}", r"(?![\w.-])"),
        (r"(?<![^\s\"'=])[\w.-]+:", r"[^\s/@]+", r"(?=@(?!sha\d)([\w.-]+:\d|[\w.-]+\.[a-z]{2}|\d+\.\d+\.\d+\.|tcp\())"),
    )
)

# The secrets of every config that this process has seen are kept, since an env's error may quote one anywhere.
_seen: set[str] = set()


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each value in nested mappings and lists, with its path."""
    for own, _, value in _named_leaves(tree, path, ()):
        yield own, value


def _named_leaves(tree: Any, path: Path, names: tuple[str, ...]) -> Iterator[tuple[Path, tuple[str, ...], Any]]:
    if isinstance(tree, dict | list | tuple):
        for key, own, child in _children(tree):
            yield from _named_leaves(child, (*path, key), (*names, *own))
    else:
        yield path, names, tree


def _children(tree: Any) -> Iterator[tuple[Any, tuple[str, ...], Any]]:
    """Yield each child's key, names and value. A neighbour may name it: `[--token, X]`, `{name: N, value: X}`."""
    if isinstance(tree, dict):
        label = tree.get("name", tree.get("key"))
        for key, child in tree.items():
            name = label if key == "value" and isinstance(label, str) else key
            yield key, (name,) if isinstance(name, str) else (), child
    else:
        for index, child in enumerate(tree):
            before = tree[index - 1] if index else None
            is_flag = isinstance(before, str) and re.fullmatch(r"--[\w-]+", before) and not str(child).startswith("--")
            is_header = isinstance(before, str) and len(tree) == 2 and re.fullmatch(r"Authorization|X-[\w-]+", before)
            yield index, (str(before),) if is_flag or is_header else (), child


def _names_in(path: Path) -> tuple[str, ...]:
    return tuple(key for key in path if isinstance(key, str))


def _snake_case(name: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)).strip("_").lower()


def _looks_random(text: str) -> bool:
    """Tell a generated key from a name that a person chose, such as `robot0_eye_image` or `DesiredGoal`."""
    if text == HIDDEN or _UUID.search(text):
        return True
    for run in re.findall(r"[A-Za-z\d]{6,}", text):
        parts = re.findall(r"\d+|[A-Za-z]+", run)
        humps = re.findall(r"[A-Z][a-z]*", run)
        digits = sum(map(str.isdigit, run))
        is_mixed = len(parts) > 3 or (len(parts) > 1 and len(run) >= 10 and (digits >= 5 or run.isupper()))
        if is_mixed or len(run) >= 32 or (len(run) >= 16 and 3 * len(humps) > len(run)):
            return True
    return False


@functools.lru_cache(maxsize=4096)
def _names_a_secret(name: str, text: str) -> bool:
    """Return whether a name marks a secret. `wandb_key` always does, and `lab_key` if its value looks generated."""
    if not text or _POINTER.fullmatch(text):
        return False
    words = _COPY.sub("", _snake_case(name))
    if _PASSWORD.fullmatch(words):
        return True
    if _TOKEN.fullmatch(words):
        return text == HIDDEN or not _PIECE.fullmatch(text)
    if _AUTH.fullmatch(words):
        return not _AUTH_MODE.fullmatch(text)
    if text == HIDDEN and words.endswith(("token", "secret")):  # It counts, whichever rule hid it.
        return True
    if _ORDINARY.fullmatch(words) or not _DOUBTFUL.fullmatch(words) or "://" in text:
        return False
    is_variable = name.isupper() and words.endswith("_key") and not _PIECE.fullmatch(text)
    return is_variable or ("cookie" in words and "=" in text) or _looks_random(text)


def _is_named_secret(names: tuple[str, ...], value: Any) -> bool:
    """Return whether a value is a secret by the names that lead to it. A number is a secret only as a password."""
    if not names or names[0] == "policies" or names == ("changes", "key"):
        return False
    if not isinstance(value, str):
        return type(value) is int and names[-1].lower().endswith(("password", "passwd", "pwd", "passcode"))
    if any(_names_a_secret(_HOLDERS[name], value) for name in _HOLDERS.keys() & map(str.lower, names)):
        return True
    is_bare = names[-1].lower() in ("key", "pass", "pat")  # as in `wandb.key`
    return _names_a_secret("_".join(names[-2:]) if is_bare else names[-1], value) or _names_a_secret(names[-1], value)


def _login_spans(url: re.Match[str]) -> Iterator[Span]:
    """Find the password in a URL, and the user's name too if that is a token."""
    plain = _REFERENCE.sub(lambda reference: "0" * len(reference[0]), url[2])  # A reference has its own colon.
    try:
        parts = urlsplit(f"x://{plain}")
        _ = parts.port  # This raises unless the host is followed by a port or by nothing.
        login = parts.netloc.rpartition("@")[0]
    except ValueError:  # The password has a / or a [ that is not escaped, as database drivers allow.
        login = plain.rpartition("@")[0]
    start = url.start(2)
    colon = len(login.partition(":")[0])
    user = url[2][:colon]
    password = url[2][colon + 1 : len(login)]
    is_alone = password.lower() in ("", "x", "x-oauth-basic", "api_token") and not _LOGIN_SCHEME.fullmatch(url[1])
    if user and not _REFERENCE.fullmatch(user) and ((is_alone and user != "git") or _looks_random(user)):
        yield start, start + colon
        if is_alone:
            return
    if password and not _REFERENCE.fullmatch(password):
        yield start + colon + 1, start + len(login)


def _secret_spans(text: str) -> Iterator[Span]:
    for url in _URL.finditer(text):
        yield from _login_spans(url)
    for one in _QUERY.finditer(text):
        is_key = one[1].lower() in ("key", "sig", "signature", "x-amz-signature", "x-goog-signature")
        is_key = is_key and not _POINTER.fullmatch(one[2]) and not re.fullmatch(r"[a-z_./-]+", one[2])
        if is_key or _names_a_secret(one[1], one[2]) or (one[1] == "code" and _looks_random(one[2])):
            yield one.span(2)
    for pattern in _SETTINGS:
        yield from (one.span(2) for one in pattern.finditer(text) if _is_named_secret((*one[1].split("."),), one[2]))
    for form in _FORMS:
        yield from (one.span(1) for one in form.finditer(text) if not _REFERENCE.fullmatch(one[1]))


def secrets_in(tree: Any, path: Path = ()) -> dict[Path, list[str]]:
    """Return the secrets of each value that has any, in a config or in the part of one that is at `path`."""
    found = {}
    for own, names, value in _named_leaves(tree, path, _names_in(path)):
        if _is_named_secret(names, value):
            found[own] = [str(value)]
        elif isinstance(value, str) and (spans := _joined_spans(value)):
            found[own] = [value[start:end] for start, end in spans]
    return found


def remember(tree: Any) -> None:
    """Note a config's secrets, so that `redact` hides them in any text."""
    for secret in (secret for secrets in secrets_in(tree).values() for secret in secrets):
        forms = {secret, unquote(secret), re.sub(r"(?i)^(bearer|basic|token) ", "", secret)}
        _seen.update(form for form in forms if len(form) >= SHORTEST)


def remembered() -> set[str]:
    """Return the secrets that have been noted, for `remember_all` in another process."""
    return set(_seen)


def remember_all(secrets: set[str]) -> None:
    _seen.update(secrets)


@functools.lru_cache(maxsize=1024)
def _joined_spans(text: str) -> tuple[Span, ...]:
    spans: list[Span] = []
    for start, end in sorted(_secret_spans(text)):
        if spans and start < spans[-1][1]:
            spans[-1] = spans[-1][0], max(end, spans[-1][1])
        else:
            spans.append((start, end))
    return tuple(spans)


def hide_passwords(text: str) -> str:
    """Hide the secrets that a text itself shows to be secrets."""
    for start, end in reversed(_joined_spans(text)):
        text = text[:start] + HIDDEN + text[end:]
    return text


def redact(text: str) -> str:
    """Hide every secret in free text, such as an error or a name."""
    for secret in sorted(_seen, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return hide_passwords(text)


def redacted(tree: Any, path: Path = ()) -> Any:
    """Copy a config with its secrets hidden, and its other values exactly as they are."""
    return _redacted(tree, _names_in(path))


def _redacted(tree: Any, names: tuple[str, ...]) -> Any:
    if isinstance(tree, dict | list | tuple):
        children = {key: _redacted(child, (*names, *own)) for key, own, child in _children(tree)}
        return children if isinstance(tree, dict) else list(children.values())
    if _is_named_secret(names, tree):
        return HIDDEN
    return hide_passwords(tree) if isinstance(tree, str) else tree
