"""Keep credentials out of messages and manifests, and control codes off the terminal."""

import re

# Secret keys may hold slashes, so after a colon only a port number shows that a path has begun.
_PASSWORD = r"[\w.%@+-]+:(?!\d+[/?]|:)[^\s@]*@"
_LOGINS = [
    # Here a question mark ends the host, and an address in the query is no login.
    re.compile(rf"(\bhttps?://)(?:{_PASSWORD})?(?:[^/?\s]*@)?(?<=@)"),
    # FTP logins are always in the URL, so there `name:12/ab@` is more likely a password than a port and a folder.
    re.compile(r"(\bftp://)[\w.%@+-]+:\d+/[^\s/=@]*@"),
    re.compile(rf"((?<!\bhttp)(?<!\bhttps)://)(?:{_PASSWORD})?(?:[^/\s]*@)?(?<=@)"),
]
# Outside HTTP, a question mark that no `key=` follows is a wildcard.
_QUERY = re.compile(r"(https?://[^\s?]*|://[^\s?]*(?=\?[\w.%-]+=))\?[^\s'\"]*")
# In these URLs the part before "@" names a container, not a user.
_CONTAINER_SCHEMES = ("abfs", "abfss", "az", "wasb", "wasbs")
# Control codes, line breaks, lone surrogates, and the marks that turn the direction of the text around them.
CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def redact(text: str) -> str:
    """The text without the user, password and query of any URL in it, where tokens and signatures travel."""
    for login in _LOGINS:
        text = login.sub(_without_login, text)
    return _QUERY.sub(r"\1", text)


def printable(text: str) -> str:
    r"""A message as one harmless line, since it may quote names and values from the user's files.

    >>> print(printable("a\x1b[2J\nb"))
    a\x1b[2J\nb
    """
    return CONTROLS.sub(lambda control: ascii(control[0])[1:-1], redact(text))


def _without_login(login: re.Match[str]) -> str:
    names_container = login.string.endswith(_CONTAINER_SCHEMES, 0, login.start()) and login[0].count(":") == 1
    return login[0] if names_container else login[1]
