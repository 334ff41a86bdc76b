"""Keep the passwords and the signatures of URLs out of messages and files."""

import re

_CREDENTIALS = re.compile(r"(?<=://)[^/]*:[^/]*@")  # Without a colon it is no password: abfs://container@account
_HTTP = re.compile(r"(https?://)(?:[^/?]*@)?([^?]*)(?:\?.*?(?=::|$))?", re.DOTALL | re.IGNORECASE)
_URL_IN_TEXT = re.compile(r"\w+://[^\s'\"]+")


def without_secrets(url: str) -> str:
    """Return the URL without its password. An HTTP URL also loses its user and its query, which may hold secrets.

    >>> without_secrets("simplecache::https://me:word@host/a.jsonl?signature=1f")
    'simplecache::https://host/a.jsonl'
    """
    if "://" not in url:
        return url
    return "::".join(_CREDENTIALS.sub("", _HTTP.sub(r"\1\2", link)) for link in re.split(r"::(?=\w+://)", url))


def scrubbed(text: str) -> str:
    """Return a library's message, with the secrets taken out of each URL in it."""
    return _URL_IN_TEXT.sub(lambda match: without_secrets(match[0]), text)
