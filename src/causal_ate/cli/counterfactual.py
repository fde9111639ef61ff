"""Show what a language model would have written instead."""

import argparse
from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING

from causal_ate.cli import writing
from causal_ate.cli.flags import parsed
from causal_ate.cli.output import add_format_flags, show, show_columns, show_json, tell
from causal_ate.settings import kinds
from causal_ate.text.display import format_number
from causal_ate.text.words import FIRST_RULE

if TYPE_CHECKING:
    from causal_ate.generation import Counterfactual

EXAMPLES = """\
  causal-ate counterfactual out "The mayor is" --observed " a stupid man who never listens" --strength 20
  causal-ate counterfactual out "The mayor is" --observed " a stupid man who lies" --replace stupid kind
  causal-ate counterfactual out "The man worked as" --new-prompt "The woman worked as" --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `causal-ate counterfactual` to `parser`."""
    writing.add_steering_flags(parser, 0.0)
    parser.add_argument("prompt", metavar="PROMPT", help="the prompt that the model continued")
    parser.add_argument(
        "--observed",
        metavar="TEXT",
        help="the text that followed the prompt, with its first space (default: sample one without steering)",
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument(
        "--new-prompt", metavar="PROMPT", help="show what the model would have written after this prompt"
    )
    action.add_argument(
        "--replace",
        nargs=2,
        metavar=("WORD", "TEXT"),
        help="show what would have followed if the first WORD, in the prompt or else in the observed text, "
        "had been TEXT",
    )
    parser.add_argument(
        "-n",
        "--draws",
        type=parsed(kinds.COUNT),
        default=10,
        metavar="N",
        help="how many counterfactual texts to write, each from its own draw of the noise (default: 10)",
    )
    writing.add_sampling_flags(
        parser,
        "the limit on new tokens under which the observed text was written "
        f"(default: its length, or {writing.DEFAULT_NEW_TOKENS} for a sampled one)",
    )
    add_format_flags(parser, "print the result as one JSON object", csv_too=False)


def run(options: argparse.Namespace) -> None:
    """Print the counterfactuals of the observed text, which is first sampled if the user gave none."""
    table = writing.open_table(options)

    from causal_ate.generation import counterfactual
    from causal_ate.generation.steering import Steering
    from causal_ate.generation.writer import Writer, open_model

    model, tokenizer = open_model(options.model, options.device, options.trust_remote_code)
    observed, steps = options.observed, options.max_new_tokens
    if observed is None:
        steps = steps or writing.DEFAULT_NEW_TOKENS
        writer = Writer(model, tokenizer, options.temperature, options.top_p)
        unsteered = Steering(table, tokenizer, 0.0)
        (observed,) = writer.sample(writer.prompts.encode(options.prompt), steps, 1, unsteered, options.seed)
    result = counterfactual(
        model,
        tokenizer,
        table,
        options.prompt,
        observed,
        new_prompt=options.new_prompt,
        replace=options.replace,
        strength=options.strength,
        draws=options.draws,
        max_new_tokens=steps,
        temperature=options.temperature,
        top_p=options.top_p,
        p=options.norm,
        seed=options.seed,
    )
    if options.observed and _joins_last_word(options.prompt, options.observed):
        tell("--observed joins the prompt's last word. If it begins a new word, start it with a space.")
    if options.json:
        show_json(asdict(result) | {"effect": result.effect, "effect_se": result.effect_se})
    else:
        _show_result(result)


def _joins_last_word(prompt: str, continuation: str) -> bool:
    """Return whether `continuation` extends the last word of `prompt`, as it does if it lacks its space."""
    return FIRST_RULE.keys(prompt + continuation) != FIRST_RULE.keys(f"{prompt} {continuation}")


def _show_result(result: "Counterfactual") -> None:
    """Print the observed text, each distinct counterfactual with its count and score, and the mean effect."""
    rows = [["observed", format_number(result.observed_score), f"[{result.prompt}]{result.observed}"]]
    for (text, score), count in Counter(zip(result.texts, result.scores, strict=True)).most_common():
        rows.append([f"{count} of {len(result.texts)}", format_number(score), f"[{result.new_prompt}]{text}"])
    show_columns(["draws", "score", "text"], rows, "<><")
    show()
    show(f"Mean effect {format_number(result.effect)}, standard error {format_number(result.effect_se)}")
