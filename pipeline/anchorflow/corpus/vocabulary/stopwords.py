"""Find the languages of a corpus, and from them its stop words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.tokenizing.blocks import Tokens
from anchorflow.corpus.tokenizing.spelling import normalize
from anchorflow.corpus.tokenizing.words import Words, WordTable
from anchorflow.errors import InputError

# The first language's list must cover this share of all tokens; each further one must win this share of documents.
_LEAST_COVER = 0.02
_LEAST_DOCUMENT_SHARE = 0.005
# Quotations alone do not make a stop word this common in other languages' documents, relative to its own.
_LEAST_RATE_ELSEWHERE = 0.02

# stopwords-iso's English list was made for search engines: it holds computer, research, bill, fire, world and every
# country's domain. These words take its place.
ENGLISH = """
a about above according across actually after afterwards again against ago ah ain't all almost alone along already also
although always am amid among amongst an and another any anybody anyhow anymore anyone anything anyway anywhere
apparently are aren aren't around as ask asked at away back be became because become becomes becoming been before
behind being below beside besides best better between beyond both but by came can can't cannot cant certain certainly
come comes coming could couldn couldn't despite did didn didn't didnt do does doesn doesn't doesnt doing don don't done
dont down due during each eg eight either else elsewhere enough especially etc even ever every everybody everyone
everything everywhere exactly except far few first five following for former four from further gave get gets getting
give given gives go goes going gone got gotten had hadn't has hasn hasn't have haven haven't having he hello hence her
here hereby herein hers herself hi him himself his how however i ie if im in including indeed instead into is isn isn't
it its itself ive just knew know known knows last later latter least less let lets like likely ll lot lots made mainly
make makes making many may maybe me meanwhile merely might mine more moreover most mostly mr mrs much must mustn't my
myself namely near nearly need needs neither never nevertheless next nine no nobody none nor not nothing now nowhere of
off often oh ok okay on once one ones only onto or other others otherwise ought our ours ourselves out over own per
perhaps please probably put quite rather re really said same saw say saying says see seem seemed seems seen seven
several shall she should shouldn shouldn't simply since six so some somebody somehow someone something sometime
sometimes somewhat somewhere soon still such sure take taken takes taking tell ten than thank thanks that thats the
their theirs them themselves then there thereafter thereby therefore therein these they thing things think this those
though three through throughout thus till to together told too took toward towards tried try trying two under unless
unlike until unto up upon us use used uses using usually various ve very via vs want wanted wants was wasn wasn't way
we well went were weren weren't what whatever when whenever where whereas whereby wherein wherever whether which
whichever while whilst who whoever whom whose why will with within without won't would wouldn wouldn't yeah yes yet you
your yours yourself yourselves
"""

# English titles and names bring these into text in any language.
BORROWED = "and for of the to with"

# Function words that a list lacks.
MISSING = {
    "de": "beim bereits etwa gibt laut sagte sei seien wurden zudem derzeit allerdings dennoch bzw",
    "hi": """
        अगर अपनी अपने अब आप आपके आपको इन इनके इसका इसके इसने इसलिए इससे उनका उनकी उनके उनसे उन्होंने उसका उसकी उसने उससे ऐसा
        ऐसी ऐसे कभी करता करती करेंगे करेगा कहना कहती किए किसी की कैसे क्या क्यों क्योंकि गई गईं गए गया चाहिए चुका चुकी चुके जब
        जबकि जाए जाएगा जाएगी जाती जाते जाने जिसके जिसमें जिससे जिसे तथा तब तरफ़ तौर थीं दिए दी देता देते देने दोनों दौरान फिर
        बताया बल्कि बहुत बारे बीच मगर मुझे मुताबिक मुताबिक़ मेरा मेरी मेरे मैं मैंने यहां रहा रही रहीं रहे लिया ले लेकर वजह वहां
        वाला वाली वाले वो सकता सकती सकते सबसे सिर्फ सिर्फ़ हम हमने हमारा हमारी हमारे हमें हालांकि हालाँकि हूं हूँ होंगे होगा होगी
        ज़्यादा काफ़ी जाता आने आए आया आई आता आती आते पास हर दे लगा लगे लगता लगती लगभग अनुसार अलावा बार बात कम सामने
        बना बनी बने बनाने पहली पहला दूसरे दूसरी तीन चार चाहते चाहता देना देती लेने लेते मिल मिला मिली रहने रहता रहते रहती सके
        जहाँ इसलिये बेहद शायद कितना इतना इतनी उतना जैसा जैसी जिनमें जिन्हें उसमें उनमें इनमें ख़ुद आगे पीछे ऊपर नीचे बिना पूरी पूरे पड़ा
    """,
    "zh": "遭 称 获 仅 名 两 万 亿 前 后 现 成 达 超 最 未 无 需 欲 拟 将于 中的 一个 不是 没有 进行 成为 表示 目前",
}

# Content words that a list holds.
CONTENT = {
    "de": "jahr jahre jahren mensch menschen recht rechte tag tage tagen uhr zeit ernst",
    "es": "estado estados trabajo trabajar empleo poder valor tiempo verdad pais general",
    "fr": "état valeur droite force nouveau nouveaux parole personnes",
    "hi": "घर वर्ग",
    "it": "governo lavoro ministro paese stato vita casa gruppo consiglio",
    "pt": "estado trabalho sistema grupo poder valor tempo povo",
    "ru": "война город деньги дом дорога женщина жизнь земля книга машина мир работа россия страна человек",
}


@dataclass(frozen=True)
class StopWords:
    """`contested` words, such as the German war, are dropped only from documents in the language that lists them."""

    everywhere: Sequence[str] = ()
    contested: dict[str, Sequence[str]] = field(default_factory=dict)
    markers: dict[str, Sequence[str]] = field(default_factory=dict)

    def remove_contested(self, tokens: Tokens) -> Tokens:
        if not self.contested:
            return tokens
        language = _language_of_each(_presence(tokens), _membership(tokens.words, self.markers.values()))
        is_listed = _membership(tokens.words, (self.contested.get(code, ()) for code in self.markers)).toarray() > 0
        return tokens.without(is_listed[tokens.ids, np.repeat(language, tokens.lengths)])


@cache
def _lists() -> dict[str, list[str]]:
    import stopwordsiso

    lists = {}
    # English comes first, and so wins ties.
    for code in sorted(stopwordsiso.langs(), key=lambda code: (code != "en", code)):
        words = ENGLISH if code == "en" else " ".join(word for word in stopwordsiso.stopwords(code) if " " not in word)
        listed = set(normalize(f"{words} {MISSING.get(code, '')}").split()) - set(CONTENT.get(code, "").split())
        lists[code] = sorted(word for word in listed if not word.isdigit())
    return lists


def parse_languages(codes: str) -> list[str]:
    languages = [code.strip().lower() for code in codes.split(",")]
    for code in languages:
        if code not in _lists():
            raise InputError(f"There is no stop list for {code!r}. Give a file, or choose from {', '.join(_lists())}.")
    return list(dict.fromkeys(languages))


def detect_languages(sample: Tokens) -> list[str]:
    """Languages in order of weight. Each further one must explain documents that those before it do not."""
    codes = list(_lists())
    # A lone Latin letter is on most lists, and says nothing.
    membership = _membership(sample.words, _lists().values()).multiply((sample.words.lengths > 1)[:, None]).tocsr()
    covered = np.bincount(sample.ids, minlength=len(sample.words)) @ membership
    if covered.max() <= _LEAST_COVER * len(sample.ids):
        return []
    hits = (_presence(sample) @ membership).toarray()
    chosen = [int(covered.argmax())]
    while True:
        explained = hits[:, chosen].max(axis=1, keepdims=True)
        wins = hits >= 2 * explained + 2
        is_common = wins.sum(axis=0) >= max(2, _LEAST_DOCUMENT_SHARE * len(sample))
        if not is_common.any():
            return [codes[index] for index in chosen]
        chosen.append(int((is_common * (wins * hits).sum(axis=0)).argmax()))


def choose_stop_words(sample: Tokens, languages: Sequence[str]) -> StopWords:
    lists = {code: _lists()[code] for code in languages}
    listed = {word for words in lists.values() for word in words} | set(BORROWED.split() if lists else ())
    contested = _find_contested(sample, lists) if len(lists) > 1 else set()
    by_language: dict[str, Sequence[str]] = {code: sorted(contested.intersection(lists[code])) for code in lists}
    if not contested:
        return StopWords(sorted(listed))
    return StopWords(sorted(listed - contested), by_language, dict(lists))


def _find_contested(sample: Tokens, lists: dict[str, list[str]]) -> set[str]:
    """Stop words of one language that are ordinary words in the documents of another."""
    membership, presence = _membership(sample.words, lists.values()), _presence(sample)
    language = _language_of_each(presence, membership)
    is_listed = membership.toarray().T > 0
    in_language = language == np.arange(len(lists))[:, None]
    token_language = np.repeat(language, sample.lengths)
    counts = np.array(
        [np.bincount(sample.ids[token_language == each], minlength=len(sample.words)) for each in range(len(lists))]
    )
    rates = counts / np.maximum(1, counts.sum(axis=1, keepdims=True))
    is_ordinary = (
        ~is_listed & (in_language @ presence >= 3) & (rates >= _LEAST_RATE_ELSEWHERE * (rates * is_listed).max(axis=0))
    )
    is_contested: Flags = is_listed.any(axis=0) & is_ordinary.any(axis=0) & (sample.words.lengths > 2)
    return set(sample.words.take(is_contested).to_list())


def _membership(words: Words, lists: Iterable[Sequence[str]]) -> csr_array:
    """Words by lists, 1 where the list has the word."""
    table = WordTable(len(words))
    table.add(words)
    found = [ids[ids >= 0] for ids in (table.find(Words.of(listed)) for listed in lists)]
    columns = np.repeat(np.arange(len(found)), [len(ids) for ids in found])
    return csr_array((np.ones(len(columns), np.float32), (np.concatenate(found), columns)), (len(words), len(found)))


def _presence(tokens: Tokens) -> csr_array:
    counts = tokens.count(np.arange(len(tokens.words), dtype=np.int32), len(tokens.words), np.arange(len(tokens)))
    counts.data[:] = 1
    return counts


def _language_of_each(presence: csr_array, membership: csr_array) -> Integers:
    language: Integers = (presence @ membership).toarray().argmax(axis=1)
    return language
