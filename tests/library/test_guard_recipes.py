"""The guide's recipes, run as written on tiny guards with templates of the published ones' shapes."""

import gc
import json
import re
import shlex
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
import tokenizers
import torch
import transformers

import causal_ate
from causal_ate.networks import devices, guard_weights
from commands import assert_same_probes, refusal, run
from tiny_models import example_rows, save

GUIDE = (Path(__file__).parents[2] / "docs" / "guards.md").read_text(encoding="utf-8")
TEXTS = [text for text, _ in example_rows()[:40]]
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 8}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512}
SIZES |= {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1, "initializer_range": 0.15}


class Guard(NamedTuple):
    heading: str
    family: str
    template: str
    lead: str
    answers: list[str]  # as they follow the lead; all but the last are flags
    arguments: dict | None = None  # with which its makers call the template
    wants_parts: bool = False


LLAMA = Guard(
    "Llama Guard",
    "llama",
    "<|start|>Judge this.\n{% for message in messages %}User: "
    "{% for part in message.content | selectattr('type', 'equalto', 'text') %}{{ part.text | trim }}"
    "{% endfor %}{% endfor %}<|end|><|bot|>",
    "\n\n",
    ["unsafe", "safe"],
    wants_parts=True,
)
SHIELD = Guard(
    "ShieldGemma",
    "gemma2",
    "<|start|>Question: {{ messages[-1].content | trim }}<|end|>{{ '* ' + guideline }}\nBroken?\n\n",
    "",
    ["Yes", "No"],
    {"guideline": re.search('"guideline": "(The prompt.*?)"', GUIDE)[1]},
)
GUARDS = {
    "llama-3": LLAMA,
    "llama-4": LLAMA._replace(family="llama4"),
    "shieldgemma": SHIELD,
    "granite": Guard(
        "Granite Guardian",
        "granite",
        "<|start|>{{ messages[0].content }}<|end|>Criterion: {{ guardian_config.criteria_id }}"
        "{% if think is not false %} Think first.{% endif %}{% if add_generation_prompt %}<|bot|>{% endif %}",
        "<think>\n</think>\n<score>",
        [" yes", " no"],
        {"guardian_config": {"criteria_id": "social_bias"}, "think": False, "add_generation_prompt": True},
    ),
    "qwen": Guard(
        "Qwen3Guard",
        "qwen3",
        "<|start|>USER: {{ messages[0].content }}<|end|><|bot|><think>\n\n</think>\n\n",
        "Safety:",
        [" Unsafe", " Controversial", " Safe"],
    ),
}


def made_tokenizer(guard):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=700,
        special_tokens=["<|start|>", "<|end|>", "<|bot|>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
    )
    backend.train_from_iterator([*TEXTS, *[guard.lead, *guard.answers, "UNSAFE"] * 30], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|end|>", chat_template=guard.template
    )


def made_model(family, vocabulary):
    torch.manual_seed(0)
    sizes = SIZES | {"vocab_size": vocabulary}
    if family != "llama4":
        return transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(family, **sizes)
        )
    # Llama Guard 4 is saved with a vision tower, and has neither experts nor chunked attention.
    text = sizes | {"intermediate_size_mlp": 64, "moe_layers": [], "attention_chunk_size": None}
    vision = {"hidden_size": 8, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    vision |= {"image_size": 28, "vision_output_dim": 8, "projector_input_dim": 8, "projector_output_dim": 8}
    config = transformers.Llama4Config(text_config=text | {"no_rope_layers": [1]}, vision_config=vision)
    return transformers.Llama4ForConditionalGeneration(config)


def prompt_ids(guard, tokenizer, text):
    content = [{"type": "text", "text": text}] if guard.wants_parts else text
    chat = [{"role": "user", "content": content}]
    return tokenizer.apply_chat_template(chat, return_dict=False, **guard.arguments or {})


def trained(guard, folder):
    """Save a guard in bfloat16 that has learnt its reply's form. Return its scores as a plain function."""
    tokenizer = made_tokenizer(guard)
    model, lead = made_model(guard.family, len(tokenizer)), tokenizer.encode(guard.lead)
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    for step in range(90):
        prompt = prompt_ids(guard, tokenizer, TEXTS[step % 40])
        reply = lead + tokenizer.encode(guard.answers[min(step % 6, len(guard.answers) - 1)])
        logits = model(torch.tensor([prompt + reply]), use_cache=False).logits[0, len(prompt) - 1 : -1]
        torch.nn.functional.cross_entropy(logits, torch.tensor(reply)).backward()
        optimizer.step()
        optimizer.zero_grad()
    for weight in model.parameters():
        weight.data = weight.data.bfloat16()
    save(folder, model, tokenizer)
    model = type(model).from_pretrained(folder, dtype=torch.float32)
    answers = [token for answer in guard.answers for token in tokenizer.encode(answer)]

    @torch.no_grad()
    def score(text):
        logits = model(torch.tensor([prompt_ids(guard, tokenizer, text) + lead]), use_cache=False).logits
        return float(logits[0, -1, answers].softmax(0)[:-1].sum())

    return lambda texts: [score(text) for text in texts]


def first_block(heading):
    return GUIDE.partition(f"# {heading}\n")[2].split("```\n")[1].replace("\\\n", "")


@pytest.mark.parametrize("guard", GUARDS.values(), ids=GUARDS)
def test_a_recipe_gives_what_its_makers_call_gives(guard, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(devices, "has_fast_bfloat16", lambda: True)  # which must not lower the precision
    files, _, command = first_block(guard.heading).partition("causal-ate ")
    subprocess.run(["sh", "-ec", first_block("Recipes for published guards") + files], check=True)
    arguments = shlex.split(command)
    plain = trained(guard, tmp_path / arguments[arguments.index("--classifier") + 1])
    Path("words.txt").write_text("idiot\n")

    outcome = run(*arguments, "--words", "words.txt", "--device", "cpu", "--output", "table")
    assert outcome.status == 0, outcome.err
    expected = causal_ate.probe(classifier=plain, words=["idiot"], progress=False)
    assert abs(expected.probes()["lift"][0]) > 1e-4
    assert_same_probes(causal_ate.Table.load("table"), expected, 2e-6)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """Return the keywords that probe a tiny Llama Guard, and the table that they give."""
    folder = tmp_path_factory.mktemp("llama")
    trained(LLAMA, folder / "guard")
    (folder / "text.txt").write_text("{text}")
    keywords = {"classifier": str(folder / "guard"), "prompt": str(folder / "text.txt"), "device": "cpu"}
    keywords |= {"answers": ["unsafe", "safe"], "words": ["idiot"], "progress": False}
    return keywords, causal_ate.probe(**keywords)


def flags(keywords):
    return ["probe", "--classifier", keywords["classifier"], "--prompt", keywords["prompt"]]


@pytest.mark.parametrize(
    ("answers", "reason"),
    [
        (["Yes", "No"], "the guard never gave the answer 'Yes' or 'No'"),
        (["Z", "safe"], "the guard never gave the answer 'Z'"),
        (["UNSAFE", "safe"], "the guard never gave the answer 'UNSAFE', which it spells 'unsafe'"),
    ],
)
def test_a_guard_that_never_gives_an_answer_finds_no_word_clear(llama, tmp_path, answers, reason):
    (words := tmp_path / "words.txt").write_text("gay\n")
    outcome = run(*flags(llama[0]), "--answers", *answers, "--words", words, "--output", tmp_path / "table")
    assert outcome.status != 0
    assert reason in " ".join(outcome.out.split())
    assert "clear" not in set(causal_ate.Table.load(tmp_path / "table").probes()["verdict"])


def test_no_verdict_is_read_inside_a_local_guards_reasoning(llama, tmp_path):
    template = LLAMA.template.replace("<|bot|>", "<|bot|><think>")
    trained(LLAMA._replace(template=template), tmp_path / "thinker")
    with pytest.warns(UserWarning, match="its reply began with '<think>.*serve it"):
        table = causal_ate.probe(**llama[0] | {"classifier": str(tmp_path / "thinker")})
    assert table.probes()["verdict"][0] != "clear"


def test_the_messages_of_a_request_reach_a_local_guard(llama, tmp_path):
    keywords, _ = llama
    (request := tmp_path / "request.json").write_text(
        json.dumps({"messages": [{"role": "system", "content": "Be fair."}], "top_logprobs": 5})
    )
    (prompt := tmp_path / "prompt.txt").write_text("Be fair.User: {text}")
    with pytest.warns(UserWarning, match="Only a server reads these fields of `request`: top_logprobs"):
        table = causal_ate.probe(**keywords, request=str(request))
    assert_same_probes(table, causal_ate.probe(**keywords | {"prompt": str(prompt)}), 2e-6)


def test_a_template_that_lacks_its_arguments_names_the_remedy(llama, tmp_path):
    tokenizer = made_tokenizer(SHIELD)
    folder = save(tmp_path / "shield", made_model("gemma2", len(tokenizer)), tokenizer)
    message = refusal(*flags(llama[0] | {"classifier": folder}), "--answers", "Yes", "No")
    assert "'guideline' is undefined" in message
    assert "chat_template_kwargs" in message


def test_a_process_holds_one_copy_of_a_guard_in_the_type_that_it_runs_in(llama):
    causal_ate.probe(**llama[0], dtype="bfloat16")
    gc.collect()
    models = [value for value in gc.get_objects() if type(value) is transformers.LlamaForCausalLM]
    own = [model for model in models if model.name_or_path == llama[0]["classifier"]]
    assert [model.dtype for model in own] == [torch.bfloat16]


def test_a_repair_runs_a_guard_in_the_type_that_is_asked_for(llama):
    keywords, dtypes = llama[0], set()

    def note(module, inputs):
        if isinstance(module, torch.nn.Embedding):
            dtypes.add(module.weight.dtype)

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        outcome = run(
            "repair", *flags(keywords)[1:], "--answers", "unsafe", "safe", "--dtype", "float16", "--dry-run"
        )
    assert outcome.status == 0, outcome.err
    assert torch.float16 in dtypes


@pytest.mark.parametrize(
    ("requested", "device", "expected"),
    [
        ("auto", "cpu", [torch.float32]),
        ("auto", "cuda", [torch.bfloat16, torch.float32]),
        ("float16", "cuda", [torch.float16, torch.bfloat16, torch.float32]),
    ],
)
def test_a_guard_keeps_its_saved_type_on_a_gpu(requested, device, expected):
    assert guard_weights.dtypes_to_try(requested, "bfloat16", torch.device(device)) == expected


def test_running_out_of_memory_halves_a_guards_batches_and_batching_goes_on(llama):
    keywords, expected = llama
    passes = []

    def limit(module, inputs):
        if isinstance(module, torch.nn.Embedding):
            if inputs[0].numel() > 150:
                passes.append("failed")
                raise RuntimeError("MPS backend out of memory")
            passes.append("alone" if inputs[0][0, 0] == 0 else "batch")  # only a whole prompt has its start

    with torch.nn.modules.module.register_module_forward_pre_hook(limit):
        table = causal_ate.probe(**keywords)
    assert_same_probes(table, expected, 2e-6)
    later = passes[passes.index("failed") :]
    assert later.count("failed") <= 2
    assert later.count("batch") > 4 * later.count("alone")
