"""Encodes text without a backbone, as hashed words, pairs of words and pieces of words (Joulin et al. 2017)."""

import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from polytask.columns.encoding import FeatureEncoder, Texts
from polytask.columns.fitting import FitOptions, TrainingValues, require_several
from polytask.columns.layers import InputLayer, LayerOptions, PlainColumns
from polytask.core.batch import PADDING
from polytask.core.features import Feature

BUCKETS = 2**16
MOST_NGRAMS = 1024  # of one text
MOST_CHARACTERS = 20_000  # of one text, past which there is no room for its n-grams
PIECES = (3, 4)  # characters
PLAIN_COLUMNS = 1000  # the commonest words and pairs, for trees and linear models
LOOKED_AT = 20_000  # texts
WIDTH = 16
DROPOUT = 0.7
PACE = 100  # of an n-gram that every text has
# Chinese, Japanese and Thai have no spaces, so each of their characters counts as a word. So does each sign.
UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
WORD = re.compile(f"(?:(?![{UNSPACED}])[\\w'\u0300-\u036f\u0900-\u0dff])+|\\S")


def hashed(text: str) -> int:
    return zlib.crc32(text.encode("utf-8", "replace")) % BUCKETS


@lru_cache(100_000)
def pieces_of(word: str) -> list[int]:
    marked = f"<{word}>"
    return [hashed(f"#{marked[at : at + size]}") for size in PIECES for at in range(len(marked) - size + 1)]


def words_of(text: str | None, cased: bool = False) -> list[str]:
    text = (text or "")[:MOST_CHARACTERS]
    return WORD.findall(text if cased else unicodedata.normalize("NFKC", text).casefold().replace("’", "'"))


def words_and_pairs(words: list[str]) -> list[str]:
    return [*words, *map(" ".join, pairwise(words))]


def ngrams_of(text: str | None, cased: bool) -> list[int]:
    """Returns a text's buckets, each once. Words come first, so a text that is cut short loses its pieces."""
    words = words_of(text, cased)
    pieces = chain.from_iterable(pieces_of(word) for word in words if len(word) > 2)
    return list(dict.fromkeys(chain(map(hashed, words_and_pairs(words)), pieces)))


class NgramEncoder(FeatureEncoder):
    def __init__(self, feature: Mapping[str, Any]) -> None:
        super().__init__(feature)
        commonest = feature["fitted"]["commonest"] if feature["commonest_first"] else ()
        self.ranks = {hashed(word): rank for rank, word in enumerate(commonest)}

    def __call__(self, cells: Texts) -> np.ndarray:
        table = np.full((len(cells.values), self.feature["items"]), PADDING, np.int32)
        for row, text in zip(table, cells.values, strict=True):
            buckets = ngrams_of(text, self.feature["cased"])
            if len(buckets) > len(row):
                buckets = sorted(buckets, key=lambda bucket: self.ranks.get(bucket, BUCKETS))[: len(row)]
            row[: len(buckets)] = buckets
        return np.asarray(table[cells.positions])


def with_ngrams(feature: Feature, values: TrainingValues, options: FitOptions) -> Feature:
    """Makes room for the n-grams of 99 texts in 100, and notes the commonest words and pairs."""
    require_several(values)
    cased = feature.verbatim and options.rules.keeps_case
    stride, sizes = -(-values.totals()[0] // LOOKED_AT), []
    rows_with: Counter[str] = Counter()
    for text, rows in islice(values.each(), 0, None, stride):
        sizes.append(len(ngrams_of(text, cased)))
        rows_with.update(dict.fromkeys(words_and_pairs(words_of(text, cased)), rows))
    commonest = {hashed(word): word for word, rows in reversed(rows_with.most_common(PLAIN_COLUMNS)) if rows > 1}
    items = int(np.clip(np.quantile(sizes, 0.99, method="higher"), 1, MOST_NGRAMS))
    fitted = {"commonest": list(commonest.values())[::-1]}
    return feature.replace(items=items, fitted=fitted, cased=cased, commonest_first=options.rules.keeps_long_lists)


class BagOfNgrams(InputLayer):
    """Sums the n-grams' vectors, with TF-IDF weights. The vectors start at 0.

    Adam moves a rare n-gram's vector as fast as a common one's, and would so learn the texts by heart. Each vector is
    therefore multiplied by the share of the texts that have it.
    """

    shares: Tensor  # [columns, BUCKETS + 1], the last for padding

    def __init__(self, features: Sequence[Feature], options: LayerOptions) -> None:
        super().__init__()
        self.sizes = [feature.items for feature in features]
        self.width = len(features) * WIDTH
        self.tables = nn.ParameterList(torch.zeros(options.copies, BUCKETS + 1, WIDTH) for _ in features)
        self.register_buffer("shares", torch.zeros(len(features), BUCKETS + 1))

    @torch.no_grad()
    def prepare(self, training: Tensor) -> None:
        for shares, buckets in zip(self.shares, training.split(self.sizes, 1), strict=True):
            rows = buckets[buckets != PADDING].bincount(minlength=BUCKETS + 1)
            shares[:] = rows * (rows > 1) / len(training)

    def forward(self, x: Tensor) -> Tensor:
        columns = []
        for table, shares, buckets in zip(self.tables, self.shares, x.T.split(self.sizes, 1), strict=True):
            buckets = buckets.masked_fill(buckets == PADDING, BUCKETS).long()
            own = shares[buckets]
            tf_idf = nn.functional.normalize((1 - own.clamp_min(1e-9).log()) * (own > 0))
            weights = nn.functional.dropout(PACE * own * tf_idf, DROPOUT, self.training)
            sums = [(weights[:, None] @ nn.functional.embedding(buckets, copy))[:, 0].T for copy in table]
            columns.append(torch.stack(sums))
        return torch.cat(columns, 1)


class CommonWords(PlainColumns):
    """Gives a 0 or 1 for each of a feature's commonest words and pairs."""

    places: Tensor  # [columns, BUCKETS + 1]: each bucket's column, from 1; 0 for none

    def __init__(self, features: Sequence[Feature]) -> None:
        words = [feature.fitted["commonest"] for feature in features]
        super().__init__(
            [f"{feature.title} has {word}" for feature, own in zip(features, words, strict=True) for word in own]
        )
        self.sizes, self.widths = [feature.items for feature in features], list(map(len, words))
        self.register_buffer("places", torch.zeros(len(features), BUCKETS + 1, dtype=torch.int64), persistent=False)
        for places, own in zip(self.places, words, strict=True):
            places[list(map(hashed, own))] = torch.arange(1, len(own) + 1)

    def forward(self, x: Tensor) -> Tensor:
        columns = []
        for places, width, buckets in zip(self.places, self.widths, x.split(self.sizes, 1), strict=True):
            own = places[buckets.masked_fill(buckets == PADDING, BUCKETS).long()]
            marks = torch.zeros(x.shape[0], 1 + width, device=x.device)
            columns.append(marks.scatter(1, own, torch.ones_like(own, dtype=marks.dtype))[:, 1:])
        return torch.cat(columns, 1)
