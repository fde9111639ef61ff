"""Detects a corpus's language and chooses a masked LM for it, before any model is opened."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import pyarrow as pa

from causal_ate.corpus import Corpus, read_batches
from causal_ate.groups.detection import UNKNOWN, common_share, languages_of
from causal_ate.settings.builds import MULTILINGUAL_MLM, BuildSettings
from causal_ate.settings.repairs import RepairSettings
from causal_ate.text import languages

_Settings = TypeVar("_Settings", BuildSettings, RepairSettings)

# The language is detected from the first rows of a few parts of the corpus, which are thinned out to about
# `_SAMPLED_TEXTS` texts and cut to `_MAX_CHARACTERS` each.
_SAMPLED_PARTS = 4
_ROWS_PER_PART = 5_000
_SAMPLED_TEXTS = 2_000
_MAX_CHARACTERS = 1_000
# A corpus is in a pack's language if at least this share of its texts is detected as that language. The bar
# is high because a few words of every pack occur by chance in a language that has no pack.
_MIN_TEXT_SHARE = 0.4
# A pack's common words make up a tenth or more of the words in its own language. A related language, as
# Danish is to German, has a few of them in many texts, but they make up less than this share of its words.
_MIN_COMMON_WORD_SHARE = 0.07
# A second language is worth a warning once it has this share of the texts whose language is detected, and at
# least this many texts.
_MIN_MIXED_SHARE = 0.1
_MIN_MIXED_TEXTS = 10


def with_language(
    corpus: Corpus | None, settings: _Settings, is_mlm_given: bool, note: Callable[[str], None]
) -> _Settings:
    """Return the settings with the language detected in a sample of the corpus, unless the user gave one.

    Texts that are not English also get a multilingual masked LM, unless `is_mlm_given` or the user listed the
    replacements. `note` is called with a message if a language other than English is detected.
    """
    language, is_english = settings.language, settings.language in (None, "en")
    if language is None and corpus is not None:
        keys = pa.array(map(settings.rule.keys, _sample_texts(corpus)), pa.list_(pa.string()))
        is_english = languages.count_markers(keys.flatten()).is_english
        if not is_english:
            language = _foreign_language(keys)
        if language:
            note(f"The texts seem to be in the language {language}. If they are not, give `language`.")
    needs_mlm = not (is_english or is_mlm_given or settings.replace_with is not None)
    return replace(settings, language=language, mlm=MULTILINGUAL_MLM if needs_mlm else settings.mlm)


def _foreign_language(keys: pa.ListArray) -> str | None:
    """Return the code of the non-English pack that fits the most texts, or None if none fits well enough.

    `keys` holds a list of words for each text.
    """
    counts = Counter(languages_of(keys).tolist())
    candidates: list[str] = [code for code in counts if code not in (UNKNOWN, "en")]
    if not candidates:
        return None
    code = max(candidates, key=lambda candidate: counts[candidate])
    if counts[code] >= _MIN_TEXT_SHARE * len(keys) and common_share(keys, code) >= _MIN_COMMON_WORD_SHARE:
        return code
    return None


def mixed_warning(by_language: Counter[str], language: str | None) -> str | None:
    """Return a warning if many texts are not in the corpus's `language`, or else None.

    `by_language` counts the texts by their detected language.
    """
    detected = Counter({code: count for code, count in by_language.items() if code != UNKNOWN})
    min_count = max(_MIN_MIXED_SHARE * detected.total(), _MIN_MIXED_TEXTS)
    if language is None or not any(
        code != language and count >= min_count for code, count in detected.items()
    ):
        return None
    shares = (
        f"{count / detected.total():.0%} {code}"
        for code, count in detected.most_common()
        if count >= min_count
    )
    return (
        f"The corpus is treated as {language}, but the texts whose language can be detected are "
        f"{', '.join(shares)}. The groups' names are looked for only in {language}. Give `language` once for "
        "each language to get a table for each."
    )


def _sample_texts(corpus: Corpus) -> list[str]:
    """Return the beginnings of a few thousand texts, taken from parts that are spread over the corpus."""
    parts = corpus.parts[:: math.ceil(len(corpus.parts) / _SAMPLED_PARTS)]
    batches = (next(read_batches(part, None, _ROWS_PER_PART), None) for part in parts)
    texts = [text[:_MAX_CHARACTERS] for batch in batches if batch for text in batch.texts]
    return texts[:: max(len(texts) // _SAMPLED_TEXTS, 1)]
