"""Find the languages of a corpus, and from them its stop words."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy.sparse import csr_array

from anchorflow.arrays import Flags, Integers
from anchorflow.corpus.tokenizing.blocks import Tokens
from anchorflow.corpus.tokenizing.spelling import normalize, unify
from anchorflow.corpus.tokenizing.words import Words, WordTable
from anchorflow.corpus.vocabulary.function_words import learn_function_words
from anchorflow.errors import InputError

# The first language's list must cover this share of all tokens; each further one must win this share of documents.
_LEAST_COVER = 0.02
_LEAST_DOCUMENT_SHARE = 0.005
# Quotations alone do not make a stop word this common in other languages' documents, relative to its own.
_LEAST_RATE_ELSEWHERE = 0.02
# A language's own list covers more of a document than this. That of a related language often covers nearly as much.
_LEAST_COVER_IF_LISTED = 0.2
_LEAST_UNLISTED_SHARE = 0.1
# These lists leave out accents, or write them as few people do today.
_LOOSELY_SPELLED = {"el", "ro", "ru"}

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
your yours yourself yourselves a.k.a. a.m. e.g. i.e. p.m. p.s.
"""

# English titles and names bring these into text in any language.
BORROWED = "and for of the to with"

# Function words that a list lacks.
MISSING = {
    "de": "beim bereits etwa gibt laut sagte sei seien wurden zudem derzeit allerdings dennoch bzw d.h. u.a. z.b.",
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
    "ko": """
        없다 하다 되다 않다 그렇다 이렇다 저렇다 어떻다 대하다 위하다 통하다 따르다 의하다 관하다 인하다 말다 보다
        주다 가다 오다 받다 나다 내다 들다 두다 지나다 보이다 나오다 많다 말하다 밝히다 전하다
        말 수 중 후 전 앞 뒤 경우 정도 관련
    """,
    "th": """
        ครับ ค่ะ คะ นะ จ้ะ จ้า ฉัน ผม ดิฉัน คุณ เธอ มัน พวก
        นี่ นั่น ไหม หน่อย แค่ อัน เกี่ยวกับ อย่างไร ทำไม เท่านั้น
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
    "ko": "아이 전자 시간 시각 양자 기타 타인 오르다 놀라다 타다 도착하다",
    "pt": "estado trabalho sistema grupo poder valor tempo povo",
    "ru": "война город деньги дом дорога женщина жизнь земля книга машина мир работа россия страна человек",
    "vi": "nhà răng cây sạch ngọt tấn bông nóc vở",
}

# Many Vietnamese stop words are also syllables of other words, as chính is of chính phủ. These hardly ever are.
VIETNAMESE_GRAMMAR = """
    và của là có các những được cho trong với này đã một không để khi thì mà đó sẽ cũng ở về như bị vào đến rất nhưng
    nên tại theo đang đây nếu vì hoặc rằng vẫn mỗi
"""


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
        entries = ENGLISH.split() if code == "en" else stopwordsiso.stopwords(code)
        # Only in Vietnamese is an entry of two parts one word, which is joined like any other.
        words = " ".join(entry.replace(" ", "_") for entry in entries if entry.count(" ") <= (code == "vi"))
        listed = set(unify(normalize(f"{words} {MISSING.get(code, '')}")).split()) - set(CONTENT.get(code, "").split())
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
    lists = {code: _as_spelled(sample.words, code) for code in languages}
    listed = {word for words in lists.values() for word in words} | set(BORROWED.split() if lists else ())
    contested = _find_contested(sample, lists) if len(lists) > 1 else set()
    by_language: dict[str, Sequence[str]] = {code: sorted(contested.intersection(lists[code])) for code in lists}
    if not contested:
        return StopWords(sorted(listed))
    return StopWords(sorted(listed - contested), by_language, dict(lists))


def unlisted_function_words(sample: Tokens, languages: Sequence[str]) -> list[str]:
    """The function words of the documents that these languages' lists do not explain."""
    listed = {word for code in languages for word in _lists()[code]}
    is_listed = _membership(sample.words, [list(listed)]).sum(axis=1) > 0
    n_unlisted = sample.without(is_listed[sample.ids]).lengths
    rows = np.flatnonzero(n_unlisted > (1 - _LEAST_COVER_IF_LISTED) * sample.lengths)
    if sample.lengths[rows].sum() < _LEAST_UNLISTED_SHARE * len(sample.ids):
        return []
    return learn_function_words(sample.take(rows), listed)


def rows_in(sample: Tokens, language: str, languages: Sequence[str]) -> Integers:
    membership = _membership(sample.words, (_lists()[code] for code in languages))
    return np.flatnonzero(_language_of_each(_presence(sample), membership) == languages.index(language))


def _as_spelled(words: Words, code: str) -> list[str]:
    """A language's list, and the spellings of its entries that these words have."""
    listed = _lists()[code]
    if code not in _LOOSELY_SPELLED:
        return listed
    keys = set(map(_loosely, listed))
    return sorted({*listed, *(word for word in words.take(~words.is_ascii()).to_list() if _loosely(word) in keys)})


def _loosely(word: str) -> str:
    """Without Greek accents or the dots of ё, and with Romanian's comma below in place of the cedilla."""
    return unicodedata.normalize("NFD", word).replace("\u0301", "").replace("\u0308", "").replace("\u0327", "\u0326")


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
