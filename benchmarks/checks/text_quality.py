"""Topics from raw text, scored by NMI against a `label` column.

python benchmarks/checks/text_quality.py languages german:de hindi:hi chinese:zh   (folder:language; beside NMF)
python benchmarks/checks/text_quality.py dirt bbc                                  (copies, footers, HTML, a log)
python benchmarks/checks/text_quality.py notices bbc newsgroups                    (as many templated notices)
python benchmarks/checks/text_quality.py templates reuters newsgroups              (with and without their removal)
"""

import argparse
import html
import json
import random
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import regex
import stopwordsiso
from icu4py.breakers import WordBreaker
from sklearn.decomposition import NMF
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import normalized_mutual_info_score

import anchorflow
from anchorflow.corpus.counted import count_corpus
from anchorflow.corpus.options import ReadOptions
from anchorflow.corpus.reading.pieces import plan_pieces
from anchorflow.corpus.text_options import TextOptions
from anchorflow.methods.inference import completion_loss
from anchorflow.runtime.progress import silenced
from anchorflow.runtime.tasks import compute

SEEDS = (0, 1, 2)
FOOTER = (
    "This message and its attachments are confidential and intended solely for the named recipient. If you received it "
    "in error please notify the sender immediately, delete every copy, and unsubscribe through our privacy portal. "
    "Copyright Example Holdings, rights reserved."
)
PAGE = (
    '<!DOCTYPE html><html><head><style>body {{ font-family: serif }}</style><script>var tracker = load("ads");'
    '</script></head><body><div class="story main" style="color: black"><p>{}</p><a href="https://example.org/more" '
    'target="_blank"><img src="logo.png" alt="site logo"></a>&nbsp;</div></body></html>'
)


def read(folder: str) -> tuple[list[str], list[str | None]]:
    table = pq.read_table(folder, columns=["text", "label"])
    return table["text"].to_pylist(), table["label"].to_pylist()


def nmi(labels: list[str | None], mixes: np.ndarray) -> float:
    rows = [row for row, label in enumerate(labels) if label is not None]
    return normalized_mutual_info_score([labels[row] for row in rows], mixes[rows].argmax(axis=1))


def fits(texts: list[str], n_topics: int, **settings):
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as scratch, silenced():
            pq.write_table(pa.table({"text": texts}), f"{scratch}/corpus.parquet", row_group_size=5000)
            yield anchorflow.fit(
                f"{scratch}/corpus.parquet", topics=n_topics, out=f"{scratch}/run", seed=seed, **settings
            )


def summary(texts: list[str], labels: list[str | None]) -> dict:
    """The mean NMI on the labelled texts, and the last model's top words."""
    scores = []
    for model in fits(texts, len(set(labels) - {None})):
        scores.append(nmi(labels, model.transform(texts)))
    words = [" ".join(model.lexicon.words[word] for word in np.argsort(-row)[:10]) for row in model.fitted.components]
    return {"nmi": round(np.mean(scores), 3), "topics": words}


def peer_tokenizers(language: str) -> dict:
    if language not in ("zh", "ja", "th"):
        return {"words": regex.compile(r"[\p{L}\p{M}]{2,}").findall}
    return {
        "icu_words": lambda text: [word for word in WordBreaker(text, language) if word.isalpha()],
        "character_pairs": lambda text: regex.findall(r"\p{L}{2}", text, overlapped=True),
    }


def languages(argument: str) -> None:
    folder, _, language = argument.rpartition(":")
    texts, labels = read(folder)
    result, stop_words = summary(texts, labels), stopwordsiso.stopwords(language)
    for name, split in peer_tokenizers(language).items():
        documents = [[word for word in split(text.lower()) if word not in stop_words] for text in texts]
        weights = TfidfVectorizer(analyzer=list, min_df=3, max_df=0.5).fit_transform(documents)
        scores = [nmi(labels, NMF(len(set(labels)), random_state=seed).fit_transform(weights)) for seed in SEEDS]
        result[f"nmf_{name}"] = round(np.mean(scores), 3)
    report(folder, **result)


def dirt(folder: str) -> None:
    texts, labels = read(folder)
    copies = len(texts) // 5
    report(folder, dirt="none", **summary(texts, labels))
    report(folder, dirt="copies", **summary(texts + texts[:1] * copies, labels + [None] * copies))
    signed = [f"{text}\n\n{FOOTER}" if row % 10 < 3 else text for row, text in enumerate(texts)]
    report(folder, dirt="footer", **summary(signed, labels))
    lines = ["© {} Acme Press. All rights reserved.", "(C) {} The Authors. Published by Bolt Ltd."]
    signed = [f"{text} {lines[row % 2].format(2000 + row % 25)}" if row % 3 else text for row, text in enumerate(texts)]
    report(folder, dirt="short footers", **summary(signed, labels))
    log = "error connection timeout retrying database server request failed socket thread\n" * 2500
    report(folder, dirt="log", **summary([*texts, log], [*labels, None]))
    pages = [PAGE.format(html.escape(text).replace("\n", "<br/></p><p>")) for text in texts]
    report(folder, dirt="html", **summary(pages, labels))


def notices(folder: str) -> None:
    """Add as many notices as documents: 60 forms of 30 to 150 words, with 8% of the words changed in each notice."""
    texts, labels = read(folder)
    draw, n_topics = random.Random(0), len(set(labels) - {None})
    prose = regex.findall(r"\p{L}+", " ".join(texts[:2000]))
    words = sorted(set(prose))
    forms = [[draw.choice(draw.choice((prose, words))) for _ in range(draw.randint(30, 150))] for _ in range(60)]

    def changed(text: list[str]) -> str:
        return " ".join(draw.choice(words) if draw.random() < 0.08 else word for word in text)

    added = [changed(forms[row % len(forms)]) for row in range(len(texts))]
    scores, taken = [], []
    for model in fits(texts + added, n_topics):
        scores.append(nmi(labels, model.transform(texts)))
        # A topic that is taken leads hardly any real document.
        sizes = np.bincount(model.transform(texts).argmax(axis=1), minlength=n_topics)
        is_led = np.bincount(model.transform(added).argmax(axis=1), minlength=n_topics) > 0
        taken.append(int(np.sum(is_led & (sizes < 0.1 * len(texts) / n_topics))))
    alone, mixed = left_out(texts), left_out(texts + added)
    originals = [text for text, is_copy in zip(texts[:1000], alone, strict=False) if not is_copy]
    pairs = left_out(texts + [changed(text.split()) for text in originals])
    report(
        folder,
        nmi_clean=summary(texts, labels)["nmi"],
        nmi_with_notices=round(np.mean(scores), 3),
        topics_taken=taken,
        notices_found=round(mixed[len(texts) :].sum() / (len(added) - len(forms)), 3),
        pairs_found=round((pairs.sum() - alone.sum()) / len(originals), 3),
        real_documents_left_out=[round(alone.mean(), 4), round(mixed[: len(texts)].mean(), 4)],
    )


def left_out(texts: list[str]) -> np.ndarray:
    """Which rows a fit does not learn from: empty ones, copies and near copies."""
    with tempfile.TemporaryDirectory() as scratch, silenced():
        pq.write_table(pa.table({"text": texts}), f"{scratch}/corpus.parquet", row_group_size=5000)
        pieces = plan_pieces(f"{scratch}/corpus.parquet", ReadOptions(), f"{scratch}/staged").pieces
        kept = compute(count_corpus(pieces, ReadOptions(), TextOptions(), f"{scratch}/tokens").rows())
    return np.concatenate([~np.isin(range(piece.n_rows), rows) for piece, rows in zip(pieces, kept, strict=True)])


def templates(folder: str) -> None:
    """Perplexity on every tenth document, as it is, over the words that both vocabularies have."""
    texts, labels = read(folder)
    train, test = [text for row, text in enumerate(texts) if row % 10], texts[::10]
    models = {keep: list(fits(train, 20, keep_templates=keep)) for keep in (False, True)}
    both = set(models[False][0].lexicon.words) & set(models[True][0].lexicon.words)
    whole = models[True][0].lexicon
    counts = whole.count_texts(test).multiply(np.array([word in both for word in whole.words], np.float32)).tocsr()
    for keep, fitted in models.items():
        column = {word: place for place, word in enumerate(whole.words)}
        own = counts[:, [column.get(word, 0) for word in fitted[0].lexicon.words]]
        own = own.multiply(np.array([word in both for word in fitted[0].lexicon.words], np.float32)).tocsr()
        own.eliminate_zeros()
        own.sort_indices()
        losses = [np.exp(np.divide(*completion_loss(model.fitted, own))) for model in fitted]
        scores = [nmi(labels, model.transform(texts)) for model in fitted]
        runs = len(fitted[0].lexicon.rules.templates)
        report(folder, keep_templates=keep, runs=runs, perplexity=round(np.mean(losses)), nmi=round(np.mean(scores), 3))


def report(folder: str, **figures) -> None:
    print(json.dumps({"corpus": Path(folder).name, **figures}, ensure_ascii=False), flush=True)


if __name__ == "__main__":
    checks = {"languages": languages, "dirt": dirt, "notices": notices, "templates": templates}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=checks)
    parser.add_argument("corpora", nargs="+")
    arguments = parser.parse_args()
    for corpus in arguments.corpora:
        checks[arguments.check](corpus)
