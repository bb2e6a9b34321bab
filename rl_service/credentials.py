"""Keeps passwords and keys out of all that is stored or shown. `${env:NAME}` stands for one wherever it is written."""

import os
import re
from collections.abc import Callable, Iterator
from typing import Any, Self

from rl_service.errors import InputError, KeyPath

# A password may hold slashes, as those of AWS do.
_USER_AND_PASSWORD = re.compile(r"(?<=://)(?:[^/\s:]*:(?!\d+/)[^\s\"]*|[^/\s]*)@")
_SECRET_PARAMETER = re.compile(
    r"([?&;][\w.-]*(?:pass|pwd|secret|token|key|sig|credential|odbc_connect)[\w.-]*=)[^&;\s\"']+", re.I
)
_INLINE_SECRET = re.compile(r"\b((?:password|passwd|pwd)=|Bearer )[^&;\s\"']+", re.I)
_REFERENCE = re.compile(r"\$\{env:([A-Za-z_]\w*)\}")
_CREDENTIAL_NAME = re.compile(
    r"(password|passwd|passphrase|(^|db_|user_|admin_)pass|(^|_)(pwd|auth|pat|cookie)|secret|credentials?"
    r"|authori[sz]ation|bearer|(?<!start_)(?<!end_)(?<!stop_)(?<!pad_)(?<!eos_)(?<!bos_)(?<!mask_)token"
    r"|(api|app|access|account|auth|client|secret|private|license|licence|subscription|service)_?key(_?id|s)?)$"
)
_NO_SECRETS = {"", "none", "null", "true", "false", "basic", "default"}
# A shorter one would be found inside ordinary words and numbers.
_SHORTEST_HIDDEN = 4
_known: set[str] = set()


class Secret(str):
    """Reads as a reference, such as `${env:KEY}`. The value goes with it between processes, but never into text."""

    value: Any
    was_in_clear: bool

    def __new__(cls, text: str, value: Any, was_in_clear: bool) -> Self:
        secret = super().__new__(cls, text)
        secret.value, secret.was_in_clear = value, was_in_clear
        return secret

    def __reduce__(self) -> tuple[Any, ...]:
        return Secret, (str(self), self.value, self.was_in_clear)


def redact(text: str) -> str:
    """Hides the credentials of every URI in the text, and each secret that this process has met."""
    for value in sorted(_known, key=len, reverse=True):
        text = text.replace(value, "***")
    return _without_uri_credentials(text)


def _without_uri_credentials(text: str) -> str:
    """A password that is only a reference stays, so that a stored spec still says which variable it needs."""

    def hide(match: re.Match[str]) -> str:
        if _REFERENCE.fullmatch(re.split(r"[=: ](?=\$)", match[0].removesuffix("@"))[-1]):
            return match[0]
        return f"{match[1]}***" if match.re.groups else "***@"

    for pattern in (_USER_AND_PASSWORD, _SECRET_PARAMETER, _INLINE_SECRET):
        text = pattern.sub(hide, text)
    return text


def names_a_credential(name: Any) -> bool:
    return bool(_CREDENTIAL_NAME.search(re.sub(r"\W", "_", str(name)).lower()))


def conceal(settings: Any, path: KeyPath = ()) -> Any:
    """Puts a Secret in place of each credential that was written out, and of each reference that is set here."""

    def conceal_one(path: KeyPath, value: Any) -> Any:
        if isinstance(value, Secret):
            return value
        if isinstance(value, str) and (names := _REFERENCE.findall(value)) and not _holds_a_password(value):
            return Secret(value, _expand(path, value), False) if all(name in os.environ for name in names) else value
        if not is_credential(path, value):
            return value
        _remember(value)
        name = re.sub(r"\W", "_", "_".join(map(str, path)), flags=re.ASCII).upper()
        return Secret(f"${{env:RL_SERVICE_{name}}}", _expand(path, value), True)

    return _map_leaves(conceal_one, settings, path)


def reveal(settings: Any) -> Any:
    """The values themselves, for the moment when an env is built."""

    def reveal_one(path: KeyPath, value: Any) -> Any:
        if not isinstance(value, Secret):
            return _expand(path, value)
        # For a process that the Secret was sent to.
        if value.was_in_clear or _is_private(path, value):
            _remember(value.value)
        return value.value

    return _map_leaves(reveal_one, settings, ())


def plain_variables(settings: Any) -> dict[str, str]:
    """The variables that are set and hold no credential, whose values may thus change what is learned."""
    return {
        name: _without_uri_credentials(os.environ[name])
        for path, value in leaves(settings)
        if isinstance(value, str) and not _is_private(path, value)
        for name in _REFERENCE.findall(value)
        if name in os.environ and not names_a_credential(name)
    }


def leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(value, dict | list | tuple):
        for key, entry in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(entry, (*path, key))
    else:
        yield path, value


def _map_leaves(function: Callable[[KeyPath, Any], Any], value: Any, path: KeyPath) -> Any:
    if isinstance(value, dict):
        return {key: _map_leaves(function, entry, (*path, key)) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_map_leaves(function, entry, (*path, i)) for i, entry in enumerate(value))
    return function(path, value)


def _holds_a_password(text: str) -> bool:
    return _without_uri_credentials(text) != text


def is_credential(path: KeyPath, value: Any) -> bool:
    if isinstance(value, str):
        return value.lower() not in _NO_SECRETS and (any(map(names_a_credential, path)) or _holds_a_password(value))
    return type(value) is int and bool(path) and str(path[-1]).lower().endswith(("password", "passwd"))


def _is_private(path: KeyPath, text: str) -> bool:
    """Whether the references in the text stand for credentials."""
    return is_credential(path, _REFERENCE.sub("x", text)) or all(map(names_a_credential, _REFERENCE.findall(text)))


def _expand(path: KeyPath, value: Any) -> Any:
    def look_up(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise InputError(f"{'.'.join(map(str, path))} needs the environment variable {match[1]}, which is not set")
        if _is_private(path, value):
            _remember(os.environ[match[1]])
        return os.environ[match[1]]

    return _REFERENCE.sub(look_up, value) if isinstance(value, str) else value


def _remember(value: Any) -> None:
    """With its password alone, if it is a URI, since an error may quote either."""
    text = str(value)
    passwords = [found.removesuffix("@").partition(":")[2] for found in _USER_AND_PASSWORD.findall(text)]
    _known.update(each for each in (text, *passwords) if len(each) >= _SHORTEST_HIDDEN)
