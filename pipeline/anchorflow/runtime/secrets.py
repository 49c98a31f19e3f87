"""Keep credentials out of messages and manifests."""

import re

# Secret keys may hold slashes, so after a colon only a port number shows that a path has begun.
_USER_AND_PASSWORD = r"[\w.%@+-]+:(?!\d+[/?]|:)[^\s@]*@"
# FTP logins are always in the URL, so there `name:12/ab@` is more likely a password than a port and a folder.
_PORT_LIKE_PASSWORD = r"(?<=ftp://)[\w.%@+-]+:\d+/[^\s/=@]*@"
_LOGIN = re.compile(rf"(?<=://)(?:{_USER_AND_PASSWORD}|{_PORT_LIKE_PASSWORD})?(?:[^/?\s]*@)?(?<=@)")
# Outside HTTP, a question mark that no `key=` follows is a wildcard.
_QUERY = re.compile(r"(https?://[^\s?]*|://[^\s?]*(?=\?[\w.%-]+=))\?[^\s'\"]*")
# In these URLs the part before "@" names a container, not a user.
_CONTAINER_SCHEMES = ("abfs://", "abfss://", "az://", "wasb://", "wasbs://")


def redact(text: str) -> str:
    """The text without the user, password and query of any URL in it, where tokens and signatures travel."""

    def hide(login: re.Match[str]) -> str:
        names_container = text.endswith(_CONTAINER_SCHEMES, 0, login.start()) and ":" not in login[0]
        return login[0] if names_container else ""

    return _QUERY.sub(r"\1", _LOGIN.sub(hide, text))
