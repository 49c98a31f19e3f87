"""How well a document's other topics foretell its tokens of one topic."""

from typing import Any

import numpy as np

from anchorflow.arrays import Floats
from anchorflow.kernels.compiler import kernel

_ROUNDS = 6


@kernel
def foretell(by_topic: Any, by_document: Any, lengths: Floats, totals: Floats, first: int, out: Floats) -> None:
    """Poisson regression, by EM, of each topic's counts on the mix of the other topics, for topics from `first` on.

    Both matrices are the three CSR arrays of the same counts. A row of `out` gets the log likelihood that the
    regression loses, the number of documents that use the topic, and the share of its main predictor.
    """
    (topic_starts, documents, own), (starts, topics, counts) = by_topic, by_document
    for row in range(len(out)):
        topic = first + row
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
