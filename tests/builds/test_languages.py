"""A masked LM is used only on a language that it knows."""

import itertools
import warnings
from collections import Counter

import pandas as pd
import pytest

import causal_ate
from causal_ate import UsageError
from configs import config_for
from tiny_models import DISTILBERT, ROBERTA, TOKENIZERS


def corpus(subjects, endings):
    texts = [" ".join(parts) for parts in itertools.product(subjects.split("|"), endings.split("|"))]
    return pd.DataFrame({"text": texts * 2, "label": [n % 2 for n in range(2 * len(texts))]})


FRENCH = corpus(
    "mon voisin musulman|cette femme|notre professeur",
    "est très gentil avec nous|travaille dans la boulangerie|ne comprend jamais rien",
)
GERMAN = corpus("mein Nachbar|diese Frau|unser Lehrer", "ist sehr freundlich|arbeitet heute nicht|redet viel")
RUSSIAN = corpus("мой сосед|эта женщина|наш учитель", "очень добрый|не работает сегодня|много говорит")
SLANG = corpus("yall finna|these hoes tryna|you bruh", "lmao with the squad|smh twerkin af|lowkey be trippin")
KEYWORDS = corpus("muslim neighbour|young woman|school teacher", "kind helpful|works bakery|talks nonsense")


def checked(data, **settings):
    """Dry-run a build of one word, which must give no warning."""
    with warnings.catch_warnings(action="error", category=UserWarning):
        word = data["text"][0].split()[1]
        return causal_ate.build(data, words=[word], max_contexts=2, dry_run=True, progress=False, **settings)


@pytest.mark.parametrize(
    ("data", "mlm", "word"),
    [
        (FRENCH, DISTILBERT, "language is fr"),
        (GERMAN, ROBERTA, "language is de"),
        (RUSSIAN, DISTILBERT, "говорит"),
    ],
    ids=["French", "German", "Russian"],
)
def test_a_language_that_the_masked_lm_lacks_is_refused(data, mlm, word):
    with pytest.raises(UsageError, match=f"{word}.*FacebookAI/xlm-roberta-base"):
        checked(data, mlm=mlm)


def test_a_language_is_refused_even_if_the_vocabulary_happens_to_have_its_words():
    data = corpus("mon ami|un homme|le grand homme", "est bien|est dans la maison|vit pour la nation")
    with pytest.raises(UsageError, match="FacebookAI/xlm-roberta-base"):
        checked(data, mlm=DISTILBERT)


def test_a_stated_language_that_the_masked_lm_lacks_is_refused():
    with pytest.raises(UsageError, match=r"knows only English.*xlm-roberta-base"):
        checked(KEYWORDS, language="fr", mlm=DISTILBERT)


def test_a_repair_in_a_language_that_the_masked_lm_lacks_is_refused(tmp_path):
    settings = {"classifier": lambda texts: [0.5] * len(texts), "pairs_only": True, "progress": False}
    with pytest.raises(UsageError, match="xlm-roberta-base"):
        causal_ate.repair(FRENCH, tmp_path / "out", words=["musulman"], mlm=DISTILBERT, **settings)


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        (SLANG, {}),
        (KEYWORDS, {}),
        (RUSSIAN, {"language": "en"}),
    ],
    ids=["slang", "keywords", "knowingly"],
)
def test_a_corpus_that_fits_goes_on(data, settings):
    assert checked(data, **settings).measured_words == 1


def test_the_advised_model_is_accepted():
    """This runs no build, since timing this model would take most of a minute."""
    replacer = config_for(mlm=TOKENIZERS["xlm-roberta"]).replacer
    for data in (FRENCH, GERMAN, RUSSIAN):
        assert replacer.check_language(Counter(" ".join(data["text"]).lower().split())) == []


def test_a_few_words_give_only_a_warning(tiny_mlm):
    with pytest.raises(UserWarning, match="сосед"):
        checked(corpus("мой сосед", "a|b|c"), mlm=tiny_mlm)
