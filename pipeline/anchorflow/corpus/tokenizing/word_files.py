"""Read the user's lists of words."""

from collections import Counter

from anchorflow.corpus.text_options import MOST_WORDS, TextOptions
from anchorflow.errors import InputError
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact


def read_words(source: str | tuple[str, ...]) -> tuple[str, ...]:
    """The words of a file with one to a line, or the words themselves."""
    if not isinstance(source, str):
        return source
    try:
        data = storage.read_bytes(source)
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise InputError(f"There is no word file at {redact(source)}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"{redact(source)} is not UTF-8. Save it as UTF-8, one word a line.") from None
    lines = (line.strip() for line in text.replace("\r", "\n").split("\n"))
    return tuple(line for line in lines if line)


def names_languages(stop_words: str) -> bool:
    """Whether the setting is language codes, such as en,de."""
    return all(len(code.strip()) == 2 and code.strip().isalpha() for code in stop_words.split(","))


def with_files_read(options: TextOptions) -> TextOptions:
    """Put words in place of file names, so that neither the workers nor a saved model need the files."""
    read: dict[str, tuple[str, ...]] = {}
    if options.vocabulary is not None:
        read["vocabulary"] = _read_vocabulary(options.vocabulary)
        if options.stem:
            raise InputError("--vocabulary counts its words exactly, so it cannot go with --stem. Drop one of the two.")
    if options.extra_stop_words is not None:
        read["extra_stop_words"] = read_words(options.extra_stop_words)
    stop_words = options.stop_words
    if isinstance(stop_words, str) and stop_words not in ("auto", "none") and not names_languages(stop_words):
        read["stop_words"] = read_words(stop_words)
    return options.model_copy(update=read)


def _read_vocabulary(source: str | tuple[str, ...]) -> tuple[str, ...]:
    words = read_words(source)
    name = f"The vocabulary {redact(source)}" if isinstance(source, str) else "The vocabulary"
    if not 0 < len(words) <= MOST_WORDS:
        raise InputError(f"{name} has {len(words):,} words. List from 1 to {MOST_WORDS:,}, one to a line.")
    word, times = Counter(words).most_common(1)[0]
    if times > 1:
        raise InputError(f"{name} lists {word!r} {times} times. List each word once.")
    return words
