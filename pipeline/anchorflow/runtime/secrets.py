"""Keep credentials out of messages and manifests."""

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


def redact(text: str) -> str:
    """The text without the user, password and query of any URL in it, where tokens and signatures travel."""
    for login in _LOGINS:
        text = login.sub(_without_login, text)
    return _QUERY.sub(r"\1", text)


def _without_login(login: re.Match[str]) -> str:
    names_container = login.string.endswith(_CONTAINER_SCHEMES, 0, login.start()) and login[0].count(":") == 1
    return login[0] if names_container else login[1]
