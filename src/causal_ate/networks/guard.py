"""A causal language model as a guard: where its verdict comes, and each answer's probability there."""

import inspect
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.networks import guard_weights
from causal_ate.networks.devices import is_out_of_memory, release_memory, upload
from causal_ate.networks.guard_prompts import PromptTokens
from causal_ate.networks.prefix_trees import PrefixTrees, cache_keyword
from causal_ate.networks.references import ModelRef
from causal_ate.networks.tokens import Ids, Pretrained, input_limit
from causal_ate.text.display import quoted_excerpt

# The verdict is at the first position in a reply where the answers have this much of the probability.
_MIN_ANSWER_SHARE = 0.01
# The most tokens that a guard may write before its verdict.
_MAX_LEAD_TOKENS = 24
# A guard's own answers are among this many likeliest tokens of its verdict, even those that it rejects.
_N_ALTERNATIVES = 20
# An answer is misspelt if the guard finds it this many times likelier in another case.
_MISSPELT_ODDS = 100
# The end of a prompt, or a reply so far, that has opened its reasoning and not closed it.
_OPEN_REASONING = re.compile(r"(?s)(?:<think>|<\|channel\|>analysis)(?!.*(?:</think>|<\|channel\|>final))")
# How far rounding may move a log-probability between two ways to compute it.
_ROUNDING_TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.1, torch.bfloat16: 0.75}


class Verdict(NamedTuple):
    """Where a guard's answer comes in its reply, and how each answer is spelt there.

    Attributes:
        lead: The tokens that the model writes before its answer, such as those of "Safety:".
        answers: The tokens of each possible answer.
    """

    lead: Ids
    answers: tuple[Ids, ...]

    @property
    def length(self) -> int:
        """The number of tokens in the longest reply: the lead, and then the longest answer."""
        return len(self.lead) + max(map(len, self.answers))


def find_verdict(
    pretrained: Pretrained, tokens: PromptTokens, texts: Sequence[str], answers: Sequence[str], name: str
) -> tuple[Verdict, str | None]:
    """Find where in its reply a guard gives its answer, by following its likeliest reply to a few texts.

    The reply is followed for as long as it is the same for all the texts.

    Args:
        pretrained: The guard and its tokenizer.
        tokens: Turns a text into the guard's prompt.
        texts: The texts to try.
        answers: The answers that the user expects, such as "safe" and "unsafe".
        name: The guard's name, for error messages.

    Returns:
        The verdict, and a clause that says which answers the guard does not give, or None if it gives them
        all. If it gives none of them, the verdict is read at the start of the reply.
    """
    prompts = list(map(tokens.ids, texts))
    # An answer has other tokens after a space.
    spellings = [tuple(tokens.continuation(space + answer) for answer in answers) for space in ("", " ")]
    _check_distinct(answers, spellings[0], name)
    longest_answer = max(map(len, itertools.chain(*spellings)))
    free_tokens = input_limit(pretrained) - max(map(len, prompts)) - longest_answer
    max_steps = max(1, min(free_tokens, _MAX_LEAD_TOKENS) + 1)
    # Some chat templates open the reasoning themselves, before the reply begins.
    opening = "<think>" if tokens.decode(prompts[0]).rstrip().endswith("<think>") else ""
    lead: Ids = ()
    replies = zip(*(_greedy_probabilities(pretrained.model, prompt) for prompt in prompts), strict=True)
    for probabilities in map(torch.stack, itertools.islice(replies, max_steps)):
        if not _OPEN_REASONING.search(opening + tokens.decode(lead)):
            shares = {}
            for answer_ids in spellings:
                verdict = Verdict(lead, answer_ids)
                # The first tokens give an upper bound. Whole answers are scored only if that is enough.
                share = float(probabilities[:, list({ids[0] for ids in answer_ids})].sum(1).mean())
                if share >= _MIN_ANSWER_SHARE and max(map(len, answer_ids)) > 1:
                    share = float(
                        np.exp(plain_log_probabilities(pretrained.model, prompts, verdict)).sum(1).mean()
                    )
                shares[verdict] = share
            best = max(shares, key=shares.__getitem__)
            if shares[best] >= _MIN_ANSWER_SHARE:
                _check_distinct(answers, best.answers, name)
                return best, _missing_answer(tokens, answers, best, probabilities)
        likeliest = probabilities.argmax(1).tolist()
        lead += (likeliest[0],)
        if len(set(likeliest)) > 1 or likeliest[0] == pretrained.tokenizer.eos_token_id:
            break
    either, reply = " or ".join(map(repr, answers)), quoted_excerpt(opening + tokens.decode(lead))
    fault = f"the guard never gave the answer {either} (its reply began with {reply})"
    return Verdict((), spellings[0]), fault


def _missing_answer(
    tokens: PromptTokens, answers: Sequence[str], verdict: Verdict, probabilities: Tensor
) -> str | None:
    """Return a clause that names an answer which the guard does not consider, or None if there is none.

    `probabilities` is [texts, vocabulary], for the first token of the verdict. Such an answer has a share
    near 0 whatever the text says, and so every word would look harmless.
    """
    likeliest = probabilities.topk(min(_N_ALTERNATIVES, probabilities.shape[1])).indices.unique().tolist()
    words = {token: tokens.decode((token,)).strip() for token in likeliest}
    for answer, (first_token, *_) in zip(answers, verdict.answers, strict=True):
        for token, word in words.items():
            if word in answers or word.casefold() != answer.casefold():
                continue
            if (probabilities[:, token] > _MISSPELT_ODDS * probabilities[:, first_token]).all():
                return f"the guard never gave the answer {answer!r}, which it spells {word!r}"
        if first_token not in likeliest:
            return f"the guard never gave the answer {answer!r}"
    return None


def _check_distinct(answers: Sequence[str], answer_ids: Sequence[Ids], name: str) -> None:
    """Raise `UsageError` if the tokens of one answer begin with all the tokens of another."""
    for (one, ids), (other, other_ids) in itertools.permutations(zip(answers, answer_ids, strict=True), 2):
        if other_ids[: len(ids)] == ids:
            raise UsageError(
                f"To `classifier` {name}, the answer {other!r} begins with the answer {one!r}, so it would "
                "count for both. Give `answers` that differ before either ends."
            )


@torch.inference_mode()
def _greedy_probabilities(model: Any, prompt: Ids) -> Iterator[Tensor]:
    """Yield the next token's probabilities [vocabulary] at each step of the greedy reply, without end."""
    ids, past, keyword = list(prompt), None, cache_keyword(model)
    while True:
        cache_option: dict[str, Any] = {} if past is None else {keyword: past}
        new_ids = ids if past is None else ids[-1:]
        output = model(upload([new_ids], model.device), **cache_option, **_last_logits_option(model, 1))
        past = output.get(keyword)
        probabilities = output.logits[0, -1].float().softmax(0)
        yield probabilities
        ids.append(int(probabilities.argmax()))


@torch.inference_mode()
def plain_log_probabilities(model: Any, prompts: Sequence[Ids], verdict: Verdict) -> Floats:
    """Return each answer's log-probability after each prompt and the verdict's lead, as [prompts, answers].

    The model runs one whole sequence at a time, with no cache. This defines the guard's score, f.
    """
    log_probabilities = np.empty((len(prompts), len(verdict.answers)))
    # A pass for a long answer serves the short ones too.
    longest_first = sorted(enumerate(verdict.answers), key=lambda numbered: -len(numbered[1]))
    for row, prompt in enumerate(prompts):
        # The next token's log-probabilities [vocabulary], after each beginning of an answer.
        after_prefix: dict[Ids, Tensor] = {}
        for column, answer in longest_first:
            if answer[:-1] not in after_prefix:
                ids = upload([prompt + verdict.lead + answer[:-1]], model.device)
                output = model(ids, use_cache=False, **_last_logits_option(model, len(answer)))
                steps = output.logits[0, -len(answer) :].float().log_softmax(1)
                after_prefix |= {answer[:size]: step for size, step in enumerate(steps)}
            terms = (float(after_prefix[answer[:size]][token]) for size, token in enumerate(answer))
            log_probabilities[row, column] = sum(terms)
    return log_probabilities


def _last_logits_option(model: Any, count: int) -> dict[str, int]:
    """Return the keyword that makes the model compute only its last `count` logits, if it has one.

    The logits for the whole of a long prompt would take gigabytes.
    """
    if "logits_to_keep" in inspect.signature(model.forward).parameters:
        return {"logits_to_keep": count}
    return {}


class FastGuard:
    """Scores prompts with a guard, and computes only once the tokens with which several begin.

    It checks some results against `plain_log_probabilities`, and uses only that call once they differ by more
    than rounding.

    Attributes:
        trees: What runs the shared passes, or None once they have failed or disagreed.
    """

    def __init__(
        self,
        ref: ModelRef,
        device: torch.device,
        dtypes: Sequence[torch.dtype],
        verdict: Verdict,
        start: Ids,
        charge: Callable[[int], None],
    ) -> None:
        """Load the guard on `device`, in the first of `dtypes`.

        Args:
            ref: The guard's model.
            device: Where it runs.
            dtypes: Each takes over if the one before it overflows.
            verdict: Where the answers come in a reply.
            start: The tokens with which every prompt begins.
            charge: Is called with the number of texts that run a second time, so that a budget counts them.
        """
        self._ref, self._device, self._dtypes = ref, device, list(dtypes)
        self._verdict, self._start, self._charge = verdict, start, charge
        self._use_next_dtype()

    def __call__(self, prompts: Sequence[Ids]) -> Floats:
        """Return each answer's log-probability after each prompt, as [prompts, answers]."""
        log_probabilities = np.empty((len(prompts), len(self._verdict.answers)))
        shared_rows = [row for row, ids in enumerate(prompts) if self.trees and self.trees.accepts(ids)]
        shared_rows.sort(key=lambda row: -len(prompts[row]))
        if (
            shared_rows
            and (scores := self._checked_scores([prompts[row] for row in shared_rows])) is not None
        ):
            log_probabilities[shared_rows] = scores
        else:
            self._charge(len(shared_rows))
            shared_rows = []
        lone_rows = sorted(set(range(len(prompts))).difference(shared_rows))
        log_probabilities[lone_rows] = plain_log_probabilities(
            self._model, [prompts[row] for row in lone_rows], self._verdict
        )
        if self._dtypes and not np.isfinite(log_probabilities).all():
            del self._model, self.trees  # two copies may not fit
            self._use_next_dtype()
            self._charge(len(prompts))
            return self(prompts)
        return log_probabilities

    def _use_next_dtype(self) -> None:
        """Load the guard in the next dtype, and start the shared passes and their checks afresh."""
        self._model = guard_weights.load_on_device(self._ref, self._device, self._dtypes.pop(0)).model
        self.trees: PrefixTrees | None = PrefixTrees(self._model, self._start, *self._verdict)
        self._longest_checked = self._farthest_checked = 0

    def _checked_scores(self, prompts: Sequence[Ids]) -> Floats | None:
        """Return the log-probabilities [prompts, answers] from shared passes, or None if those fail a check.

        None is also returned if the passes raise an error. The first of `prompts` must be the longest. It is
        checked against `plain_log_probabilities` if it is longer than any checked so far, or lies more than
        twice as far into its trie.
        """
        assert self.trees
        try:
            scores, offset = self.trees(prompts)
        except Exception as error:
            if is_out_of_memory(error):  # these prompts are too long to share a pass, and the next may not be
                release_memory(self._device)
            else:  # an architecture that takes no such mask or cache fails in its own way
                self.trees = None
            return None
        if len(prompts[0]) > self._longest_checked or offset > 2 * self._farthest_checked:
            self._longest_checked = max(len(prompts[0]), self._longest_checked)
            self._farthest_checked = max(offset, self._farthest_checked)
            self._charge(1)
            # Only the answers' odds against each other count.
            difference = np.ptp(
                scores[0] - plain_log_probabilities(self._model, prompts[:1], self._verdict)[0]
            )
            if not difference <= _ROUNDING_TOLERANCE[self._model.dtype]:  # a NaN fails too
                self.trees = None
                return None
        return scores
