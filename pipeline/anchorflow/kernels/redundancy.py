"""What topics share across documents: how well the others foretell one, and how often its words meet."""

from typing import Any

import numpy as np

from anchorflow.arrays import Floats, Integers
from anchorflow.kernels.compiler import kernel
from anchorflow.kernels.vectors import count_bits

_ROUNDS = 6
# So many documents are marked at once, which bounds the memory.
_MARKED_ROWS = 1024


@kernel
def foretell(by_topic: Any, by_document: Any, lengths: Floats, totals: Floats, chosen: Integers, out: Floats) -> None:
    """Poisson regression, by EM, of each chosen topic's counts on the mix of the other topics.

    Both matrices are the three CSR arrays of the same counts. A row of `out` gets the log likelihood that the
    regression loses, the number of documents that use the topic, and the share of its main predictor.
    """
    (topic_starts, documents, own), (starts, topics, counts) = by_topic, by_document
    for row, topic in enumerate(chosen):
        rates, exposures, claims = np.ones(len(totals)), totals + 1e-9, np.zeros(len(totals))
        loss = using = 0.0
        for round_ in range(_ROUNDS):
            rates[topic] = loss = using = 0.0
            claims[:] = 0
            for place in range(topic_starts[topic], topic_starts[topic + 1]):
                document, count = documents[place], own[place]
                low, high = np.uint64(starts[document]), np.uint64(starts[document + 1])
                # The other topics are stretched to fill the document, as they would without this one.
                stretch, expected = lengths[document] / max(lengths[document] - count, 0.5), 1e-6
                for entry in range(low, high):
                    expected += stretch * counts[entry] * rates[np.uint32(topics[entry])]
                for entry in range(low, high):
                    other = np.uint32(topics[entry])
                    claims[other] += stretch * counts[entry] * rates[other] * (count / expected)
                    exposures[other] += (round_ == 0) * (stretch - 1) * counts[entry]
                if round_ == _ROUNDS - 1:
                    loss += count * np.log(count / expected)
                    using += min(count, 1)
            for each in range(len(totals)):
                rates[each] = claims[each] / exposures[each]
        out[row, 0], out[row, 1], out[row, 2] = loss, using, claims.max() / max(claims.sum(), 1e-9)


@kernel
def count_meetings(counts: Any, places: Integers, words: Integers, both: Integers) -> None:
    """Add, for each two words of a row of `words`, the documents that hold both. Only the lower triangles are filled.

    `words` holds the `places` of columns. All other columns have the last place.
    """
    starts, columns, values = counts
    holders = np.empty((places.max() + 1, _MARKED_ROWS // 64), np.uint64)
    for first in range(0, len(starts) - 1, _MARKED_ROWS):
        holders[:] = 0
        for row in range(min(_MARKED_ROWS, len(starts) - 1 - first)):
            block, bit = np.uint64(row >> 6), np.uint64(row & 63)
            for entry in range(np.uint64(starts[first + row]), np.uint64(starts[first + row + 1])):
                holders[places[np.uint32(columns[entry])], block] |= np.uint64(values[entry] > 0) << bit
        for topic in range(len(words)):
            for one in range(words.shape[1]):
                for other in range(one + 1):
                    left, right, met = words[topic, one], words[topic, other], np.uint64(0)
                    for at in range(_MARKED_ROWS // 64):
                        met += count_bits(holders[left, at] & holders[right, at])
                    both[topic, one, other] += np.int64(met)
