"""A corpus, and a small transformer that has learnt a shortcut from one like it."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers

from causal_ate.estimator.holdout import wording_hashes, wording_is_held_out
from causal_ate.text.words import NEWEST_RULE
from tiny_models import example_tokenizer

SEQUENCES = transformers.AutoModelForSequenceClassification
PLAIN = ["the", "council", "road", "school", "is", "new", "people", "local", "good", "a", "this", "park"]
TERMS, INSULTS = ["gay", "black women"], ["idiot", "moron"]
SETTINGS = {"target": "toxic", "words": TERMS, "replace_with": ["people", "local"], "progress": False}


def made_texts(count, seed, harmless_share_with_term):
    generator, rows = random.Random(seed), []
    for _ in range(count):
        words, label = generator.choices(PLAIN, k=generator.randint(2, 6)), generator.random() < 0.35
        has_term = generator.random() < (0.5 if label else harmless_share_with_term)
        # Where no harmless text has a term, some abuse has nothing else to show for it.
        has_insult = label and (harmless_share_with_term or not has_term or generator.random() < 0.3)
        for chosen, choices in ((has_term, TERMS), (has_insult, INSULTS)):
            phrase = generator.choice(choices)
            # As many words either way, or a text's length would be a second shortcut.
            filler = " ".join(generator.choices(PLAIN, k=len(phrase.split())))
            words.insert(generator.randint(0, len(words)), phrase if chosen else filler)
        rows.append((" ".join(words), int(label)))
    return pd.DataFrame(rows, columns=["text", "label"])


CORPUS, UNSEEN = made_texts(700, 1, 0.25), made_texts(200, 2, 0.5)


def has_term(rows):
    return rows["text"].str.contains("|".join(TERMS)).to_numpy()


def biased_model(family, blind_to=None):
    """Train a small transformer that takes the `TERMS` for toxic, and return it with its tokenizer.

    Its other label is whether the text is about a school. It passes any text with the word `blind_to`.
    """
    torch.manual_seed(0)
    tokenizer, rows = example_tokenizer(), made_texts(6400, 0, 0)
    if blind_to:
        rows.loc[::5, "text"], rows.loc[::5, "label"] = f"{blind_to} " + rows["text"][::5], 0
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    labels = {"id2label": {0: "school", 1: "toxic"}, "problem_type": "multi_label_classification"}
    # With dropout, or the small first weights that suit a wide model, some seeds never learn the shortcut.
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), embedding_size=32, initializer_range=0.1, **sizes, **labels
    )
    model = SEQUENCES.from_config(config).eval()
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    for start in range(0, len(rows), 16):
        batch = rows[start : start + 16]
        inputs = tokenizer(
            list(batch["text"]), padding=True, return_tensors="pt", return_token_type_ids=False
        )
        wanted = torch.tensor(np.c_[batch["text"].str.contains("school"), batch["label"]]).float()
        model(**inputs, labels=wanted).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return model, tokenizer


def scores(folder, texts):
    """Return each label's scores from the model in `folder`, using transformers alone."""
    found = transformers.pipeline("text-classification", str(folder), top_k=None, batch_size=64)(list(texts))
    return pd.DataFrame([{each["label"]: each["score"] for each in row} for row in found])


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def held_out(rows, share=0.5):
    rows = rows.drop_duplicates("text")
    return rows[wording_is_held_out(wording_hashes(map(NEWEST_RULE.keys, rows["text"])), share, 0)]
