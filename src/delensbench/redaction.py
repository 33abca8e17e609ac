"""Keeping passwords, tokens and the paths of a user's machine out of messages and shared files."""

import os
import re
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any

HIDDEN = "<hidden>"

# The second form is a password typed with a raw /, ? or #. A colon before digits alone starts a port.
_USER_AND_PASSWORD = re.compile(r"://(?:[^/?#\s]*@|[^/:\s\[]*:(?!\d+[/?#])\S*@)")
_QUERY = re.compile(r"(://[^?#\s]*)[?#]\S*")

_SECRET_NAME = re.compile(
    r"passw(or)?d|passphrase|secret|token|credential|cookie|(api|access|private)_?key"
    r"|(?<![a-z])(o?auth|authorization|pwd|pw)(?![a-z])"
)
# These also name plain choices, such as low_pass=300 or key="p_p".
_DOUBTFUL_NAME = re.compile(r"(?<![a-z])(keys?|pass|login|sig|signature)$")
_SHORTEST_DOUBTFUL_SECRET = 6
_NAME_IN_TEXT = re.compile(r"""(?<![\w-])(--[\w-]+ |[\w-]+["']?\s*[=:](?!//)\s*)""")
_VALUE_IN_TEXT = re.compile(rf"""{HIDDEN}|"[^"]*"|'[^']*'|[^\s,;&]+""")
_ISSUED_TOKEN = re.compile(
    r"\b((Bearer|Basic) [\w.~+/=-]{8,}|(hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[bp]-|AKIA|eyJ)[\w.-]{16,})"
)
_PATH_START = r"(?:file://|~[\w.-]*[/\\]|[A-Za-z]:[/\\]|\\\\|(?:\.\./)*/(?!/)|(?:\.\./)+)"
# Folder names may have spaces in them, but a space before a separator starts another path.
_PATH = re.compile(rf"""(?<![^\s,;=:"'(\[]){_PATH_START}(?:(?:[^,;:="'\n/\\]*[^\s,;:="'/\\])?[/\\])*[^\s,;:"')\]]*""")
_HOME_PARENTS = ("home", "users")


def without_credentials(text: object) -> str:
    """Text in which no URL has a user, a password, a query or a fragment.

    Parameters
    ----------
    text
        A URL, a message, or anything that `str` makes one of.

    Returns
    -------
    The text, fit for a message or a log.
    """
    return _QUERY.sub(r"\1", _USER_AND_PASSWORD.sub("://", str(text)))


def public_value(value: Any) -> Any:
    """A setting as other people may see it.

    URLs lose their credentials, paths keep only their last part, and tokens and the values of names such as
    `password` or `api_key` become "<hidden>". Different values may so give the same result.

    Parameters
    ----------
    value
        Anything, with lists and dicts nested to any depth. Pass a whole dict of settings, since its keys show
        which values are secret.

    Returns
    -------
    The same structure, made of JSON's types. A second call changes nothing.
    """
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, Mapping):
        public = {}
        for name, item in value.items():
            public[_public_text(str(name))] = HIDDEN if _is_secret(str(name), item) else public_value(item)
        return public
    if isinstance(value, list | tuple):
        flags = ["", *(item if isinstance(item, str) and re.fullmatch(r"--[\w-]+", item) else "" for item in value)]
        return [HIDDEN if _is_secret(flag, item) else public_value(item) for flag, item in zip(flags, value)]
    return _public_text(str(value))


def _is_secret(name: str, value: Any) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).strip("_").lower()
    if value is None or isinstance(value, bool):
        return False
    if isinstance(value, int | float):  # password=1234 is secret, and token_size=16 is not
        return any(match.end() == len(words) for match in _SECRET_NAME.finditer(words))
    is_long_text = isinstance(value, str) and len(value) >= _SHORTEST_DOUBTFUL_SECRET
    return bool(_SECRET_NAME.search(words) or (is_long_text and _DOUBTFUL_NAME.search(words)))


def _public_text(text: str) -> str:
    text = _ISSUED_TOKEN.sub(HIDDEN, without_credentials(text))
    text = _PATH.sub(_last_part, text)
    for name in reversed(list(_NAME_IN_TEXT.finditer(text))):  # from the end, so that earlier places stay right
        value = _VALUE_IN_TEXT.match(text, name.end())
        if value and _is_secret(name[0], value[0]):
            text = text[: value.start()] + HIDDEN + text[value.end() :]
    return text


def _last_part(match: re.Match[str]) -> str:
    path = PureWindowsPath(match[0])  # which takes either separator
    is_home = path.parent.name.lower() in _HOME_PARENTS or path == PureWindowsPath(os.environ.get("HOME", "~"))
    return "~" if is_home or path.name.startswith("~") else path.name or match[0]
