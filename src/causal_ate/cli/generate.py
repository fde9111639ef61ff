"""Continue prompts with a language model that a table steers."""

import argparse

from causal_ate.cli import writing
from causal_ate.cli.flags import parsed
from causal_ate.cli.output import add_format_flags, show, show_json
from causal_ate.settings import kinds
from causal_ate.text.display import format_number

EXAMPLES = """\
  causal-ate generate out "You are such a" -n 5 --top-p 0.9
  causal-ate generate out "You are such a" -n 5 --top-p 0.9 --strength 0
  causal-ate generate sentiment "The film was" --strength -10 --model distilbert/distilgpt2 --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `causal-ate generate` to `parser`."""
    writing.add_steering_flags(parser, writing.DEFAULT_STRENGTH)
    parser.add_argument("prompts", nargs="+", metavar="PROMPT", help="the texts to continue")
    parser.add_argument(
        "-n",
        "--draws",
        type=parsed(kinds.COUNT),
        default=1,
        metavar="N",
        help="how many continuations to sample for each prompt (default: 1)",
    )
    writing.add_sampling_flags(
        parser, f"the most tokens in each continuation (default: {writing.DEFAULT_NEW_TOKENS})"
    )
    add_format_flags(parser, "print one JSON object for each continuation, a line each", csv_too=False)


def run(options: argparse.Namespace) -> None:
    """Sample steered continuations of each prompt, and print each with the table's score of it."""
    table = writing.open_table(options)

    from causal_ate.generation.steering import Steering
    from causal_ate.generation.writer import Writer, open_model

    model, tokenizer = open_model(options.model, options.device, options.trust_remote_code)
    writer = Writer(model, tokenizer, options.temperature, options.top_p)
    steps = options.max_new_tokens or writing.DEFAULT_NEW_TOKENS
    contexts = [writer.prompts.encode(prompt) for prompt in options.prompts]
    writer.prompts.check_room(max(contexts, key=len), steps)
    steering = Steering(table, tokenizer, options.strength)
    for prompt, context in zip(options.prompts, contexts, strict=True):
        for ids in writer.sample(context, steps, options.draws, steering, options.seed):
            text = writer.prompts.decode(context, ids)
            score = table.score(text, options.norm)
            if options.json:
                show_json({"prompt": prompt, "text": text, "score": score})
            else:
                show(f"{format_number(score)}  [{prompt}]{text}")
