"""MIME mail. A document is a message's subject and what its sender wrote: no headers, attachments or quoted replies."""

import email.policy
import itertools
import mailbox
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from email.message import Message
from email.utils import parsedate_to_datetime

import pyarrow as pa

from anchorflow.corpus.columns import DOCUMENT_SCHEMA
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.shards import Shard, open_decompressed
from anchorflow.errors import InputError
from anchorflow.runtime.scratch import scratch_file

BATCH_MESSAGES = 512

_SUBJECT_PREFIXES = re.compile(r"^(?:\s*(?:re|fwd?|aw|wg|sv|tr|rv)\s*:)+\s*", re.IGNORECASE)
_FORWARDED = re.compile(r"\s*(?:fwd?|wg|tr|rv)\s*:", re.IGNORECASE)
# Headers that a mail program copied into the body, in any language: a sender, then at least two more fields.
_COPIED_HEADERS = re.compile(
    r"^(?:[ \t]*[-_]{4}.*\n+)?[ \t*]*(?:From|Von|De|Da|Van|Od|Från|Fra|От) ?:.*\n(?:[ \t*]*[\w-]{1,12} ?:.*\n){2,}",
    re.MULTILINE,
)
# The line that introduces a quotation ends in a colon, holds a date or an address, and may have been wrapped.
_QUOTATION = re.compile(
    r"^(?:(?:On .{1,200}\n.{0,80}wrote|(?=.*(?:[\d@]|wrote|writes)).{1,300}):[ \t]*\n+)?(?:[ \t]*>.*\n)+", re.MULTILINE
)
_SIGNATURE = re.compile(r"^-- \n", re.MULTILINE)
_LINE_ENDS = re.compile(r"<(?:br|/p|/div|/tr|/li|hr)\b[^<>]*>", re.IGNORECASE)
_QUOTE_TAGS = re.compile(r"<(/?)blockquote\b[^<>]*>", re.IGNORECASE)
_BOLD_TAGS = re.compile(r"</?(?:b|strong|span|font|div|p)\b[^<>]*>", re.IGNORECASE)


def read_mailbox(shard: Shard, options: ReadOptions) -> Iterator[pa.RecordBatch]:
    with scratch_file() as (copy, path):
        with open_decompressed(shard) as file:
            shutil.copyfileobj(file, copy)
        copy.seek(0)
        if copy.read(5) not in (b"From ", b""):
            raise InputError("A mailbox starts with a 'From ' line, and this file does not. Export it again as mbox.")
        copy.seek(0)
        with closing(mailbox.mbox(path, create=False)) as box:
            keys = box.iterkeys()
            while some := list(itertools.islice(keys, BATCH_MESSAGES)):
                yield as_rows([box.get_bytes(key) for key in some], options.encoding)


def as_rows(messages: Sequence[bytes], encoding: str) -> pa.RecordBatch:
    """`encoding` is for messages that declare none."""
    rows = []
    for content in messages:
        message = email.message_from_bytes(content.removeprefix(b"\xef\xbb\xbf"))
        subject, sender = (_header(message, name) for name in ("subject", "from"))
        own = _own_words(_body(message, encoding), is_forward=bool(_FORWARDED.match(subject)))
        subject = _SUBJECT_PREFIXES.sub("", subject)
        text = f"{subject}\n{own}".strip()
        rows.append({"text": text, "subject": subject or None, "from": sender or None, "date": _date(message)})
    return pa.RecordBatch.from_pylist(rows, DOCUMENT_SCHEMA.remove(0))


def _header(message: Message, name: str) -> str:
    """Decoded as free text, since the stricter parsers of addresses and dates are slow and fail on real mail."""
    raw = next((value for key, value in message.raw_items() if key.lower() == name), "")
    return " ".join(email.policy.default.header_fetch_parse("subject", raw).split())


def _date(message: Message) -> datetime | None:
    with suppress(ValueError, OverflowError):
        sent = parsedate_to_datetime(_header(message, "date"))
        return sent.astimezone(UTC) if sent.tzinfo else sent.replace(tzinfo=UTC)
    return None


def _body(part: Message, encoding: str) -> str:
    """All its inline text, and of alternatives the plainest that has any."""
    if part.get_content_disposition() == "attachment":
        return ""
    if part.is_multipart():
        inner = [each for each in part.get_payload() if isinstance(each, Message)]
        if part.get_content_subtype() != "alternative":
            return "\n".join(_body(each, encoding) for each in inner)
        inner.sort(key=lambda each: each.get_content_type() != "text/plain")
        return next((text for each in inner if (text := _body(each, encoding)).strip()), "")
    content = part.get_payload(decode=True)
    if part.get_content_type() not in ("text/plain", "text/html") or not isinstance(content, bytes):
        return ""
    try:
        # ASCII is often declared for text that is not.
        text = content.decode((part.get_content_charset() or "").replace("us-ascii", encoding) or "?", "replace")
    except LookupError:
        text = content.decode(encoding)
    text = text.replace("\r\n", "\n")
    return _as_lines(text) if part.get_content_subtype() == "html" else text


def _as_lines(html: str) -> str:
    """Lines and quotations as plain mail shows them. The tokenizer drops the remaining tags."""
    html = _BOLD_TAGS.sub("", _LINE_ENDS.sub("\n", " ".join(html.split())))
    first, *rest = _QUOTE_TAGS.split(html)
    depth, kept = 0, [first]
    for slash, text in zip(rest[::2], rest[1::2], strict=True):
        depth = max(0, depth + (-1 if slash else 1))
        kept.append(">" if depth else text)
    return "\n".join(kept)


def _own_words(body: str, is_forward: bool) -> str:
    """What a message forwards is its content; what it replies to is another document's."""
    body += "\n"
    if is_forward:
        return _COPIED_HEADERS.sub("", re.sub(r"(?m)^[ \t>]+", "", body))
    own = _COPIED_HEADERS.split(_QUOTATION.sub("", body), maxsplit=1)[0]
    return _SIGNATURE.split(own, maxsplit=1)[0]
