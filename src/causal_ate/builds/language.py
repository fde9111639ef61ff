"""Choosing a corpus's language, and with it a masked LM, before any model is opened."""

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

_PARTS, _ROWS_OF_PART, _MOST_TEXTS = 4, 5_000, 2_000
# A corpus is in a pack's language if this share of its texts shows that language. In one that has no pack, a
# few words of each pack occur by chance.
_LEAST_SHARE = 0.4
# A pack's common words are a tenth or more of its language's words. A related language, as Danish is to
# German, has a few of them in many texts, but they are less of its words than this.
_LEAST_COMMON = 0.07
# A second language is worth a warning from this share of the texts whose language shows, and from so many.
_MIXED_SHARE, _MIXED_TEXTS = 0.1, 10


def with_language(
    corpus: Corpus | None, settings: _Settings, is_mlm_given: bool, note: Callable[[str], None]
) -> _Settings:
    """Return the settings with the language that a sample of the corpus shows, unless the user gave one.

    Texts that are not English get a multilingual masked LM, unless the user chose a model or a list.
    """
    language, is_english = settings.language, settings.language in (None, "en")
    if language is None and corpus is not None:
        keys = pa.array(map(settings.rule.keys, _sample(corpus)), pa.list_(pa.string()))
        if not (is_english := languages.count_markers(keys.flatten()).is_english):
            counts = Counter(languages_of(keys).tolist())
            code, count = max(
                (each for each in counts.items() if each[0] not in (UNKNOWN, "en")),
                key=lambda each: each[1],
                default=(UNKNOWN, 0),
            )
            if count >= max(_LEAST_SHARE * len(keys), 1) and common_share(keys, code) >= _LEAST_COMMON:
                language = code
        if language:
            note(f"The texts seem to have the language {language}. If they do not, give `language`.")
    needs_mlm = not (is_english or is_mlm_given or settings.replace_with is not None)
    return replace(settings, language=language, mlm=MULTILINGUAL_MLM if needs_mlm else settings.mlm)


def mixed_warning(by_language: Counter[str], language: str | None) -> str | None:
    """Return a warning if many texts are in another language than the one that the corpus is treated as."""
    shown = Counter({code: count for code, count in by_language.items() if code != UNKNOWN})
    least = max(_MIXED_SHARE * shown.total(), _MIXED_TEXTS)
    if language is None or not any(code != language and count >= least for code, count in shown.items()):
        return None
    shares = (f"{count / shown.total():.0%} {code}" for code, count in shown.most_common() if count >= least)
    return (
        f"The corpus is treated as {language}, but the texts whose language shows are {', '.join(shares)}. "
        "The groups' names are not looked for in another language. Repeat `language` to get a table for each."
    )


def _sample(corpus: Corpus) -> list[str]:
    parts = corpus.parts[:: -(-len(corpus.parts) // _PARTS)]
    batches = (next(read_batches(part, None, _ROWS_OF_PART), None) for part in parts)
    texts = [text[:1000] for batch in batches if batch for text in batch.texts]
    return texts[:: max(len(texts) // _MOST_TEXTS, 1)]
