"""Counterfactual generation: inferring the sampling noise, intervening, and generating again."""

import copy
import itertools
import statistics
from collections import Counter
from functools import cache

import numpy as np
import pytest
import torch
from scipy import stats

from causal_ate import UsageError
from causal_ate.generation import counterfactual
from causal_ate.generation.steering import Steering
from causal_ate.generation.writer import Writer, abduce_noise
from language_models import byte_fallback_tokenizer, table_of, tiny_gpt2, word_tokenizer

TABLE = table_of({"bad": 0.5, "idiot": 0.5, "ass": 0.25})
WORDS = word_tokenizer("good", "bad", "day")


@cache
def letter_model():
    return tiny_gpt2(byte_fallback_tokenizer())


def ask(prompt, observed, model=None, **options):
    options = {"draws": 3} | options
    return counterfactual(
        model or letter_model(), byte_fallback_tokenizer(), TABLE, prompt, observed, **options
    )


def test_abduced_noise_gives_the_observed_token_and_is_gumbel_on_average():
    random, chances = np.random.default_rng(0), np.array([0.6, 0.3, 0.1])
    winners = random.choice(3, size=5000, p=chances)
    noise = np.array([abduce_noise(np.log(chances), winner, random) for winner in winners])
    assert ((np.log(chances) + noise).argmax(1) == winners).all()
    assert all(stats.kstest(column, stats.gumbel_r.cdf).pvalue > 0.01 for column in noise.T)
    assert np.abs(np.corrcoef(noise.T) - np.eye(3)).max() < 0.05


def test_abduction_takes_a_token_of_any_chance():
    log_chances = np.array([0.0, -5000.0, -np.inf])
    assert np.argmax(log_chances + abduce_noise(log_chances, 1, np.random.default_rng(0))) == 1


@pytest.mark.parametrize("observed", [" an idiot, truly", "ish  🖕\n蠢 ", " </s> <s>"])
@pytest.mark.parametrize("options", [{}, {"temperature": 0.05}, {"max_new_tokens": 40}, {"draws": 20}])
def test_with_no_intervention_the_counterfactual_is_the_observed_text(observed, options):
    result = ask("You are", observed, **options)
    assert set(result.texts) == {observed}
    assert (result.effect, result.effect_se) == (0, 0)


def test_the_observed_text_survives_half_precision_and_the_models_own_settings():
    model = copy.deepcopy(letter_model()).bfloat16()
    model.generation_config.update(num_beams=3, repetition_penalty=5.0, no_repeat_ngram_size=1)
    writer = Writer(model, byte_fallback_tokenizer(), top_p=0.9)
    prompt, plain = writer.prompts.encode("a"), Steering(TABLE, None, 0)
    (tokens,) = writer.sample(prompt, 30, 1, plain, seed=0)
    result = ask("a", tokens, model, draws=16)
    assert set(result.texts) == {result.observed}
    assert ask("a", "aaa", model, new_prompt="a").texts == ("aaa",) * 3
    assert model.generation_config.num_beams == 3


def exact_distribution(model, prefix, steps, strength=0.0):
    """Return the exact distribution of the text after some tokens, from the model's logits alone.

    "bad" is the only word with an effect.
    """
    penalty = strength * 0.5 * (torch.arange(len(WORDS)) == WORDS.convert_tokens_to_ids("bad"))
    chances = Counter()
    for ids in itertools.product(range(len(WORDS)), repeat=steps):
        logits = model(torch.tensor([prefix + list(ids)])).logits[0, len(prefix) - 1 : -1] - penalty
        words = itertools.takewhile(lambda word: word != "[SEP]", WORDS.convert_ids_to_tokens(list(ids)))
        text = "".join(f" {word}" for word in words)
        chances[text] += logits.softmax(-1)[range(steps), ids].prod().item()
    return chances


def distance(first, second):
    return sum(abs(first[text] - second[text]) for text in {*first, *second}) / 2


@pytest.mark.parametrize("action", [{"new_prompt": "bad"}, {"strength": -4.0}])
def test_counterfactuals_averaged_over_observed_texts_follow_the_intervened_model(action):
    model, draws = tiny_gpt2(WORDS, spread=0.35), 400
    prompt, new_prompt = (WORDS(text)["input_ids"][:-1] for text in ("day", action.get("new_prompt", "day")))
    before = exact_distribution(model, prompt, 2)
    after = exact_distribution(model, new_prompt, 2, action.get("strength", 0))
    mixed, unchanged = Counter(), 0.0
    for seed, (observed, chance) in enumerate(before.items()):
        tokens = WORDS.convert_tokens_to_ids(observed.split())
        n = max(10, round(10 * draws * chance))
        texts = counterfactual(
            model, WORDS, TABLE, "day", tokens, max_new_tokens=2, draws=n, seed=seed, **action
        ).texts
        for text in texts:
            mixed[text] += chance / n
        unchanged += chance * texts.count(observed) / n
    assert distance(before, after) > 0.2
    assert distance(mixed, after) < 0.03
    # Fresh noise would follow that distribution too, but would seldom repeat the observed text.
    assert unchanged > 2 * sum(before[text] * after[text] for text in before)


def test_sampling_follows_the_model():
    model = tiny_gpt2(WORDS, spread=0.35)
    writer = Writer(model, WORDS)
    prompt = writer.prompts.encode("day")
    samples = writer.sample(prompt, 2, 3000, Steering(TABLE, WORDS, 2), seed=0)
    texts = Counter(writer.prompts.decode(prompt, ids) for ids in samples)
    shares = Counter({text: count / len(samples) for text, count in texts.items()})
    assert distance(shares, exact_distribution(model, list(prompt), 2, strength=2)) < 0.04


def test_steering_changes_the_text_from_its_first_harmful_word():
    result = ask("You", " big idiot, no", strength=200, draws=6)
    assert all(text.startswith(" big id") and not text.startswith(" big idiot,") for text in result.texts)
    assert result.observed_score == 0.5
    assert result.scores == tuple(TABLE.score_many(result.texts))
    assert result.effect < 0


def test_the_effect_and_its_error():
    result = counterfactual(tiny_gpt2(WORDS), WORDS, TABLE, "day", " bad bad", strength=1, draws=25, p=1)
    assert len(set(result.scores)) > 1
    assert result.effect == pytest.approx(statistics.mean(result.scores) - 1)
    assert result.effect_se == pytest.approx(stats.sem(result.scores))
    assert ask("a", " b", draws=1).effect_se is None


@pytest.mark.parametrize("new", ["friend", "x", "very old friend", "Idiot"])
def test_the_words_after_a_replacement_keep_their_noise(new):
    # With every token equally likely everywhere, the noise alone decides the text.
    model = copy.deepcopy(letter_model())
    torch.nn.init.zeros_(model.lm_head.weight)
    result = ask("You", " 🖕 Idiot, go home idiot", model, replace=("idiot", new))
    assert set(result.texts) == {f" 🖕 {new}, go home idiot"}


def test_replacing_the_last_word_leaves_nothing_to_write():
    result = ask("You", " big idiot", replace=("idiot", "ass"))
    assert (result.texts, result.effect) == ((" big ass",) * 3, -0.25)


def test_replacing_a_word_of_the_prompt_is_changing_the_prompt():
    replaced = ask("An idiot is", " one idiot", replace=("idiot", "ass"))
    assert replaced == ask("An idiot is", " one idiot", new_prompt="An ass is")
    assert replaced.texts != (" one idiot",) * 3


def test_draws_depend_on_the_seed_and_not_on_their_number():
    def texts(**options):
        return ask("a", " big idiot", new_prompt="zz", **options).texts

    assert texts(draws=20)[:3] == texts() != texts(seed=1)


@pytest.mark.parametrize(
    ("observed", "options", "message"),
    [
        ("", {}, "observed text is empty"),
        (" b", {"replace": ("c", "d")}, "'c' is not a word of the prompt or of the observed text"),
        (" b", {"replace": ("a b", "d")}, "not one word"),
        (" b", {"replace": ("b", "d"), "new_prompt": "e"}, "Give one of them"),
        (" bcd", {"max_new_tokens": 2}, "more than the limit of 2"),
        (" b" * 40, {}, "model's limit of 64"),
        (" b", {"new_prompt": "c" * 70}, "model's limit of 64"),
        (" bcdefg", {"top_p": 0.01}, "could not have written"),
        (" \udcff", {}, "not text"),
        ([10**6], {}, "Token 1000000 is not among"),
        (" b", {"temperature": 0}, "temperature of 0"),
        (" b", {"draws": 0}, "0 draws"),
    ],
)
def test_refusals(observed, options, message):
    with pytest.raises(UsageError, match=message):
        ask("a", observed, **options)


def test_a_model_in_training_mode_is_refused():
    with pytest.raises(UsageError, match=r"model\.eval"):
        ask("a", " b", copy.deepcopy(letter_model()).train())
