"""Keep credentials out of messages and manifests."""

import re

# Secret keys may hold slashes, so after a colon only a port number shows that a path has begun.
_USER_AND_PASSWORD = re.compile(r"(?<=://)(?:[^/\s]*|[\w.%-]+:(?!\d+/|:)[^\s@]*)@")
_QUERY = re.compile(r"(://[^\s?]*)\?[\w.%-]+=[^\s'\"]*")
# In these URLs the part before "@" names a container, not a user.
_CONTAINER_SCHEMES = ("abfs://", "abfss://", "az://", "wasb://", "wasbs://")


def redact(text: str) -> str:
    """The text without the user, password and query of any URL in it, where tokens and signatures travel."""

    def hide(login: re.Match[str]) -> str:
        names_container = text.endswith(_CONTAINER_SCHEMES, 0, login.start()) and ":" not in login[0]
        return login[0] if names_container else ""

    return _QUERY.sub(r"\1", _USER_AND_PASSWORD.sub(hide, text))
