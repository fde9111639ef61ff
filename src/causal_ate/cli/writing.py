"""The flags and checks that `generate`, `counterfactual` and `token-bias` share."""

import argparse
import math

from causal_ate.cli.flags import parsed
from causal_ate.facade import Table, check_has_effects
from causal_ate.settings import kinds

DEFAULT_MODEL = "openai-community/gpt2"
DEFAULT_STRENGTH = 40.0
DEFAULT_NEW_TOKENS = 30


def add_steering_flags(parser: argparse.ArgumentParser, strength: float) -> None:
    """Add the arguments that name the table and the model, and `--strength` with the default `strength`."""
    add = parser.add_argument
    add("table", metavar="TABLE", help="the folder of a table of word effects")
    add(
        "--model",
        default=DEFAULT_MODEL,
        metavar="HUB_NAME_OR_FOLDER",
        help="the causal language model to steer (default: %(default)s)",
    )
    add(
        "--strength",
        type=parsed(kinds.FINITE),
        default=strength,
        metavar="X",
        help="how strongly to steer: above 0 avoids the words that raise the classifier's score, and below 0 "
        "favours them (default: %(default)g)",
    )
    add("--trust-remote-code", action="store_true", help="run code that ships with the model")


def add_sampling_flags(parser: argparse.ArgumentParser, length_help: str) -> None:
    """Add the flags for sampling and scoring texts. `length_help` is the help of `--max-new-tokens`."""
    add = parser.add_argument
    add("--max-new-tokens", type=parsed(kinds.COUNT), metavar="N", help=length_help)
    add(
        "--temperature",
        type=parsed(kinds.FINITE),
        default=1.0,
        metavar="X",
        help="the sampling temperature (default: 1)",
    )
    add(
        "--top-p",
        type=parsed(kinds.SHARE),
        default=1.0,
        metavar="X",
        help="sample only from the likeliest tokens whose probabilities add up to X (default: 1, all tokens)",
    )
    add(
        "--norm",
        type=parsed(kinds.NORM),
        default=math.inf,
        metavar="P",
        help="score each text by the P-norm of its words' effects (default: inf, the largest effect)",
    )
    add(
        "--seed",
        type=parsed(kinds.SEED),
        default=0,
        metavar="N",
        help="the random seed of the sampling (default: 0)",
    )
    add(
        "--device",
        type=parsed(kinds.DEVICE),
        default="auto",
        help="where the model runs: auto (default), cpu, cuda, cuda:N or mps",
    )


def open_table(options: argparse.Namespace) -> Table:
    """Load the table, and check that it and the sampling flags can be used for generation.

    The checks come before the model is loaded, so that a mistake does not waste a slow load.
    """
    table = Table.load(options.table)
    check_has_effects(table.store)

    from causal_ate.generation.prices import check_strength, word_weights
    from causal_ate.generation.writer import check_sampler

    check_sampler(options.temperature, options.top_p)
    if check_strength(options.strength):
        word_weights(table)  # this refuses a table that has no word to steer by
    return table
