"""Read a seed file: YAML with a list of words under each topic's name."""

from collections import Counter
from difflib import get_close_matches

import yaml

from anchorflow.corpus.vocabulary.lexicon import Lexicon
from anchorflow.errors import InputError
from anchorflow.runtime import storage
from anchorflow.runtime.secrets import redact

_FORM = "Write one line for each topic, such as `space: [nasa, orbit, launch]`."


def read_seeds(url: str, lexicon: Lexicon) -> dict[str, list[int]]:
    """Each name with the columns of its words, in the order of the file."""
    source, listed = redact(url), _read_lists(url)
    columns = {word: lexicon.find(word) for words in listed.values() for word in words}
    if unknown := [_with_near_matches(word, lexicon) for word, column in columns.items() if column is None]:
        raise InputError(
            f"{source} has seeds that are not in the vocabulary: {'; '.join(unknown)}. Stop words and rare words are "
            "left out of it, and a phrase needs --phrases. Replace them, or lower --min-df."
        )
    seeds = {
        name: list(dict.fromkeys(column for word in words if (column := columns[word]) is not None))
        for name, words in listed.items()
    }
    owners: dict[frozenset[int], str] = {}
    for name, group in seeds.items():
        if (other := owners.setdefault(frozenset(group), name)) != name:
            raise InputError(f"{source} gives {other!r} and {name!r} the same words. Give each a word of its own.")
    return seeds


def read_seed_file(url: str) -> bytes:
    try:
        return storage.read_bytes(url)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise InputError(f"There is no seed file at {redact(url)}. Check the path.") from None


def _read_lists(url: str) -> dict[str, list[str]]:
    """Nodes are read in place of values, so that `no` and `2020` stay words and a repeated name shows."""
    source = redact(url)
    try:
        root = yaml.compose(read_seed_file(url), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(root, yaml.MappingNode) or not root.value:
        raise InputError(f"{source} names no topics. {_FORM}")
    topics = [(_text(name, source), _words(words, source)) for name, words in root.value]
    name, times = Counter(name for name, _ in topics).most_common(1)[0]
    if times > 1:
        raise InputError(f"{source} has {times} topics called {name!r}. Join their words, or rename them.")
    return dict(topics)


def _words(node: yaml.Node, source: str) -> list[str]:
    if isinstance(node, yaml.SequenceNode) and node.value:
        return [_text(item, source) for item in node.value]
    return _text(node, source).replace(",", " ").split() or [node.value.strip()]


def _text(node: yaml.Node, source: str) -> str:
    if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
        raise InputError(f"{source}, line {node.start_mark.line + 1}: expected a name and its words. {_FORM}")
    return str(node.value).strip()


def _with_near_matches(word: str, lexicon: Lexicon) -> str:
    near = get_close_matches(lexicon.rules.spell([word])[0], lexicon.words)
    return f"{word!r} (near: {', '.join(near)})" if near else repr(word)
