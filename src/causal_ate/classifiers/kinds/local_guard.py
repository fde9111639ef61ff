"""A language model that is asked a question about each text, by its hub name or its folder."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from causal_ate.classifiers.prompts import Prompt
from causal_ate.classifiers.protocol import CHECK_TEXTS, Classifier, Options
from causal_ate.classifiers.scorer import Scorer, TextScorer
from causal_ate.errors import UsageError
from causal_ate.estimator.arrays import Floats
from causal_ate.estimator.sampling import Cost
from causal_ate.networks.references import ModelRef, Placement
from causal_ate.runtime.hashing import fingerprint
from causal_ate.table.store import Store

if TYPE_CHECKING:
    from causal_ate.networks.guard_prompts import PromptTokens
    from causal_ate.networks.tokens import Pretrained

# A guard's revision is the model's revision, then this, and then a digest of the prompt and the answers.
_REVISION_SEPARATOR = ":"


class LocalGuard(Classifier):
    """An LLM guard that runs on this machine.

    Its score is the target's share of the probability that the model gives to all the answers.
    """

    is_fallback = True
    chosen_by = "prompt"
    cost = Cost.NETWORK
    is_known_by_revision = True
    needs_torch = True
    options = ("target", "prompt", "answers", "request", "context_column")
    texts_per_call = 256
    model: ModelRef
    saved_dtype: str

    @classmethod
    def recognises(cls, given: Any) -> bool:
        """Return whether the user gave a name or a path. This kind is asked only when `prompt` is given."""
        return isinstance(given, str | os.PathLike)

    def __init__(self, given: str | os.PathLike[str] | ModelRef, options: Options) -> None:
        """Read the prompt, resolve the model, and find where in its reply the verdict stands.

        If the model does not give the answers, `untestable` and `warning` say so.
        """
        self._prompt = prompt = Prompt.of(options)
        from causal_ate.networks import guard, guard_prompts, guard_weights, loading

        if not isinstance(given, ModelRef):
            given = loading.resolve(os.fspath(given), "guard", options.trust_remote_code)
        self.model, self.name = given, given.name
        self.targets = prompt.targets(options, self.name)
        self.meter.charge(len(CHECK_TEXTS))
        pretrained, self.saved_dtype = guard_weights.load_for_checks(given)
        self._verdict, self.untestable = guard.find_verdict(
            pretrained, self._prompt_tokens(pretrained, reply=1), CHECK_TEXTS, prompt.answers, self.name
        )
        unused = [field for field in prompt.request if field not in guard_prompts.TEMPLATE_FIELDS]
        if self.untestable:
            self.warning = (
                f"The scores of `classifier` {self.name} cannot show that any word is clear: "
                f"{self.untestable}. Spell the `answers` as the model does, and let `prompt` ask for nothing "
                "else. If the guard reasons before its verdict, serve it and give its URL."
            )
        elif unused:
            self.warning = f"Only a server reads these fields of `request`: {', '.join(unused)}."
        self.revision = (
            f"{given.revision}{_REVISION_SEPARATOR}{fingerprint([*prompt.identity, self._verdict])}"
        )

    def predict(self, texts: list[str], contexts: list[str] | None = None) -> dict[str, Floats]:
        """Return each target's scores for the texts, from the model's plain call on the CPU.

        This is for checks of a few texts. Any more go to the scorer that `load` returns.
        """
        from causal_ate.networks import guard, guard_weights

        pretrained, _ = guard_weights.load_for_checks(self.model)
        prompts = _for_each_text(self._prompt_tokens(pretrained, self._verdict.length).ids, texts, contexts)
        return self._target_scores(guard.plain_log_probabilities(pretrained.model, prompts, self._verdict))

    def load(self, placement: Placement) -> Scorer:
        """Return a scorer that runs the guard on the device of `placement`, by its checked fast path."""
        from causal_ate.networks import devices, guard, guard_weights
        from causal_ate.networks.prefix_trees import common_prefix

        device = devices.choose_device(placement.device)
        dtypes = guard_weights.dtypes_to_try(placement.dtype, self.saved_dtype, device)
        tokens = self._prompt_tokens(
            guard_weights.load_on_device(self.model, device, dtypes[0]), self._verdict.length
        )
        # The prompts of these very different texts share only the tokens that every prompt starts with.
        start = common_prefix([tokens.ids(text, text) for text in ("A", "z", "1", "?")])
        fast = guard.FastGuard(self.model, device, dtypes, self._verdict, start, self.meter.charge)

        def predict(texts: list[str], contexts: list[str] | None = None) -> dict[str, Floats]:
            """Return each target's scores for the texts, by the fast path."""
            return self._target_scores(fast(_for_each_text(tokens.ids, texts, contexts)))

        def are_cut(texts: list[str], contexts: list[str] | None = None) -> list[bool]:
            """Return for each text whether it or its context is cut to fit into the prompt."""
            return _for_each_text(tokens.is_cut, texts, contexts)

        return TextScorer(predict, self.name, self.targets, False, are_cut, self.meter, self.texts_per_call)

    @classmethod
    def restore(cls, table: Store, options: Options) -> Self:
        """Reopen a table's guard: a hub model at the recorded commit, or a folder as it is now.

        A table does not hold the prompt, so a `UsageError` is raised unless `options` give it.
        """
        record = table.manifest["models"]["classifier"]
        if options.prompt is None:
            raise UsageError(
                f"The table was built with {record['name']} as a guard, and does not hold its prompt. Give "
                "the same `prompt` again, with any `request`, or the guard's scores with `score_column`."
            )
        model_revision, _, _ = str(record["revision"]).rpartition(_REVISION_SEPARATOR)
        pinned = ModelRef(record["name"], model_revision, options.trust_remote_code)
        return cls(pinned.name if pinned.is_folder else pinned, options)

    def _prompt_tokens(self, pretrained: "Pretrained", reply: int) -> "PromptTokens":
        """Return the object that turns a text into prompt tokens, leaving room for `reply` more tokens."""
        from causal_ate.networks.guard_prompts import PromptTokens
        from causal_ate.networks.tokens import input_limit

        room = input_limit(pretrained) - reply
        return PromptTokens(pretrained.tokenizer, self._prompt.chat, room, self.name)

    def _target_scores(self, log_probabilities: Floats) -> dict[str, Floats]:
        """Return each target's scores from the answers' log-probabilities, of shape [text, answer]."""
        from scipy import special

        return self._prompt.scores(special.softmax(log_probabilities, 1), self.targets)


def _for_each_text(
    function: Callable[[str, str], Any], texts: list[str], contexts: list[str] | None
) -> list[Any]:
    """Return `function(text, context)` for each text, with empty contexts if there are none."""
    return list(map(function, texts, contexts or [""] * len(texts)))
