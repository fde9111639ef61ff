"""MLflow's model server and llama.cpp's, on loopback ports that the system chooses."""

import json
import os
import re
import signal
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import pytest

INSTALLED = Path(__file__).parents[2] / "build/servers"
_START_SECONDS = 300


@contextmanager
def mlflow_server(folder, script):
    """Serve the model that `script` saves into `folder`, and yield its URL."""
    programs = _programs("mlflow")
    environment = {
        "PATH": f"{programs}{os.pathsep}{os.defpath}",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "UVICORN_PORT": "0",  # MLflow passes no port of 0 on
    }
    subprocess.run([programs / "python", script, folder / "model"], cwd=folder, env=environment, check=True)
    command = [programs / "mlflow", "models", "serve", "--model-uri", folder / "model", "--env-manager=local"]
    with _server([*command, "--host=127.0.0.1", "--port=0"], environment, folder) as url:
        yield f"{url}/invocations"


@contextmanager
def llama_server(folder, model, tokenizer):
    _write_gguf(folder / "model.gguf", model, tokenizer)
    command = [_programs("llama.cpp") / "llama-server", "--model", folder / "model.gguf", "--offline"]
    command += ["--host", "127.0.0.1", "--port", "0", "--threads", "1", "--ctx-size", "4096"]
    command += ["--parallel", "16", "--no-cache-prompt", "--cache-ram", "0", "--flash-attn", "off"]
    command += ["--cache-type-k", "f32", "--cache-type-v", "f32"]
    with _server(command, {}, folder) as url:
        yield url


def _programs(name):
    if not (INSTALLED / name / "bin").exists():
        pytest.fail(f"{name} is not in build/servers. Run .ci/install-servers.")
    return INSTALLED / name / "bin"


@contextmanager
def _server(command, environment, folder):
    log, environment = folder / "server.log", {"HOME": str(folder), "OMP_NUM_THREADS": "1", **environment}
    with log.open("wb") as stream:
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=stream, stderr=stream, start_new_session=True
        )
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not (url := _url_if_ready(log)):
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"{command[0].name} did not start:\n{log.read_text(errors='replace')[-3000:]}")
            time.sleep(0.2)
        yield url
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _url_if_ready(log):
    if found := re.search(r"(http://127\.0\.0\.1:[1-9]\d*)\s", log.read_text(errors="replace")):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), direct.open(f"{found[1]}/health", timeout=10):
            return found[1]
    return None


def _write_gguf(path, model, tokenizer):
    """Write SmolLM2, which is a Llama with a byte-level BPE, in llama.cpp's GGUF format."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    added, kinds = tokenizer.get_added_vocab(), gguf.TokenType
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if token in added else kinds.NORMAL for token in tokens])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        values = weight.detach().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring rows of a head, where transformers rotates its two halves.
            halves = values.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
