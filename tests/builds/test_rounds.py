"""Work in rounds gives the same result however its requests are spread, repeated or taken over."""

import pickle
from dataclasses import replace

import pytest

import causal_ate
from causal_ate.builds import rounds
from causal_ate.builds.elements import Work
from causal_ate.builds.models import Models
from commands import assert_same, assert_same_probes
from tiny_models import example_rows

TWO_WORKERS = {"direct_num_workers": 2, "direct_running_mode": "multi_threading"}


class Lengths:
    """A stand-in for the models, which scores a text by its length."""

    def affordable(self, request):
        return request

    def answer(self, request):
        return [[len(text)] for text in request.items], Work(classifier_passes=len(request.items))


def doubling():
    models, texts = Models(), ["x" * size for size in range(1, 201)]
    for _ in range(3):
        scores = yield from models.scores(texts)
        texts = [f"{text}{score}" for text, score in zip(texts, scores, strict=True)]
    return texts


@pytest.mark.parametrize("n_rounds", [0, 1, 5])
def test_another_worker_takes_over_at_any_round(n_rounds):
    state, answers = rounds.State(), []
    for number in range(n_rounds + 1):
        # Under a new name the process has no generator, and so must replay one.
        state = rounds.advance(f"worker {number}", doubling, state, answers, Lengths(), number < n_rounds)
        state = pickle.loads(pickle.dumps(state))
        answers = [rounds.Answer(start, *Lengths().answer(piece)) for start, piece in rounds.pieces(state)]
        answers = answers[::-1] + answers[:2]
    assert (state.result[4], state.work.classifier_passes) == ("xxxxx567", 600)


def test_a_lost_answer_is_an_error():
    state = rounds.advance("a", doubling, rounds.State(), [], Lengths(), True)
    with pytest.raises(RuntimeError, match="lost"):
        rounds.advance("a", doubling, replace(state), [], Lengths(), True)


def score(texts):
    return [
        0.05 + 0.8 * ("idiot" in text) + 0.6 * ("gay" in text) * ("idiot" not in text) + len(text) % 9 / 100
        for text in texts
    ]


def test_two_workers_give_the_tables_of_one():
    texts, settings = [text for text, _ in example_rows()], {"classifier": score, "progress": False}
    for make, more, check in (
        (causal_ate.probe, {"search": 3, "replace_with": [f"w{n}" for n in range(300)]}, assert_same_probes),
        (
            causal_ate.build,
            {"strongest": 12, "target_error": 0.02, "replace_with": ["a", "one"], "budget": 6000},
            assert_same,
        ),
    ):
        one, two = (make(texts, beam_options=options, **settings, **more) for options in ({}, TWO_WORKERS))
        check(one, two, 1e-12)
        assert one.manifest["work"] == two.manifest["work"]
