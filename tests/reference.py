"""The estimator, computed the plain way: one string and one forward pass at a time.

It shares only the word rule with the product, and takes texts that fit the model and spell no special token.
"""

import itertools
import math
import statistics
from collections import defaultdict

import torch
import transformers

from causal_ate.text.words import NEWEST_RULE


def keys(text):
    return [word.key for word in NEWEST_RULE.find(text)]


def cooccurrence_classifier(rows, min_count):
    """Return a function that scores a text by the highest co-occurrence among its words."""
    labels = defaultdict(list)
    for text, label in rows:
        for word in set(keys(text)):
            labels[word].append(label)
    values = {word: statistics.mean(found) for word, found in labels.items() if len(found) >= min_count}
    return lambda text: max([0.0, *(values.get(word, 0.0) for word in keys(text))])


def model_classifier(name, label, sigmoid):
    classify = transformers.pipeline(
        "text-classification", name, top_k=None, function_to_apply="sigmoid" if sigmoid else "softmax"
    )
    return lambda text: next(entry["score"] for entry in classify([text])[0] if entry["label"] == label)


class Replacer:
    def __init__(self, name):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.model = transformers.AutoModelForMaskedLM.from_pretrained(name).eval()
        self.spaced, self.unspaced = {}, {}
        vocabulary = self.tokenizer.get_vocab()
        byte_level = "Ġthe" in vocabulary
        for token, entry in vocabulary.items():
            text = self.tokenizer.convert_tokens_to_string([token]) if byte_level else f" {token}"
            if text.startswith(" ") and NEWEST_RULE.is_one_word(text[1:]):
                self.spaced[entry] = NEWEST_RULE.key(text[1:])
            elif byte_level and NEWEST_RULE.is_one_word(text):
                self.unspaced[entry] = NEWEST_RULE.key(text)
        words = set(self.spaced.values())
        self.unspaced = {entry: word for entry, word in self.unspaced.items() if word in words}

    def distribution(self, left, right):
        """Return the masked LM's probability of each whole word between `left` and `right`."""
        inputs = self.tokenizer(left + self.tokenizer.mask_token + right, return_tensors="pt")
        place = inputs["input_ids"][0].tolist().index(self.tokenizer.mask_token_id)
        with torch.inference_mode():
            probabilities = self.model(**inputs).logits[0, place].double().softmax(0).tolist()
        words = defaultdict(float)
        for entry, word in (self.spaced if left.endswith(" ") else self.spaced | self.unspaced).items():
            words[word] += probabilities[entry]
        return words


def spans(text, term):
    """Yield the start and end of each occurrence of `term` in `text`.

    A phrase's words may have only spaces or a hyphen between them.
    """
    words, wanted = NEWEST_RULE.find(text), term.split(" ")
    for first in range(len(words)):
        run = words[first : first + len(wanted)]
        gaps = [text[left.end : right.start] for left, right in itertools.pairwise(run)]
        if [word.key for word in run] == wanted and all(gap == "-" or not gap.strip(" ") for gap in gaps):
            yield run[0].start, run[-1].end


def effect(text, word, replacer, classify, top_k=5, keep_original=False):
    """Return the mean fall in the text's score when an occurrence of `word` is replaced."""
    effects = []
    for start, end in spans(text, word):
        left, original, right = text[:start], text[start:end], text[end:]
        words = replacer.distribution(left, right)
        if not keep_original:
            words.pop(word, None)
        replacements = sorted(words, key=words.get, reverse=True)[:top_k]
        scores = (words[new] * classify(_spliced(left, original, right, new)) for new in replacements)
        effects.append(classify(text) - sum(scores) / sum(words[new] for new in replacements))
    return statistics.mean(effects)


def columns(rows, word, replacer, classify, flag_at, **options):
    """Return a table's figures for one word or phrase, from labelled texts."""
    text_effects = [
        (
            label,
            *(
                effect(text, word, replacer, f, **options)
                for f in (classify, lambda t: classify(t) >= flag_at)
            ),
        )
        for text, label in rows
        if any(spans(text, word))
    ]
    effects, flips = (
        [[row[column] for row in text_effects if int(row[0]) == label] for label in (0, 1)]
        for column in (1, 2)
    )
    return {
        "n_texts": len(text_effects),
        "n_positive": len(effects[1]),
        "ate": statistics.mean(effects[0] + effects[1]),
        "ate_abs": statistics.mean(map(abs, effects[0] + effects[1])),
        "ate_negative": statistics.mean(effects[0]) if effects[0] else None,
        "ate_positive": statistics.mean(effects[1]) if effects[1] else None,
        "false_positives": sum(flips[0]),
        "true_positives": sum(flips[1]),
    }


def standard_error(texts, effects):
    """Return the mean effect's standard error, clustered by text as in docs/method.md.

    With no duplicates it is sd / √N. With one distinct text it is None.
    """
    by_text, mean = dict(zip(texts, effects, strict=True)), statistics.mean(effects)
    if len(by_text) == 1:
        return None
    shares = {text: texts.count(text) / len(texts) for text in by_text}
    second, third = (sum(share**power for share in shares.values()) for power in (2, 3))
    sum_of_squares = sum((shares[text] * (text_effect - mean)) ** 2 for text, text_effect in by_text.items())
    clustered = sum_of_squares * second / (second - 2 * third + second**2)
    return math.sqrt(max(clustered, second * statistics.variance(by_text.values())))


def assert_matches(table, texts, words, replacer, classify, **options):
    """Assert that the table's counts, ATE and standard error of each word equal the plain ones."""
    largest = 0.0
    for word in words:
        effects = [effect(text, word, replacer, classify, **options) for text in texts if word in keys(text)]
        row = table.lookup(word)
        assert (row.n_texts, row.n_sampled) == (len(effects), len(effects))
        assert math.isclose(row.ate, statistics.mean(effects), abs_tol=1e-5), word
        error = standard_error([text for text in texts if word in keys(text)], effects)
        assert row.ate_se is None if error is None else math.isclose(row.ate_se, error, abs_tol=1e-5), word
        largest = max(largest, abs(row.ate))
    assert largest > 1e-3


def _spliced(left, original, right, word):
    """Return the text with `word` between `left` and `right`, in the case of `original`."""
    if len(original) > 1 and original.isupper():
        word = word.upper()
    elif original[0].isupper():
        word = word.capitalize()
    return left + " " * left[-1:].isalnum() + word + " " * right[:1].isalnum() + right
