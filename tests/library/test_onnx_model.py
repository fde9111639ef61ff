"""An ONNX classifier gives what ONNX Runtime gives for each text alone."""

import json
import pickle
import shutil
import sys

import numpy as np
import onnx
import pytest
import tokenizers
from onnx import TensorProto, helper, numpy_helper
from scipy import special

import causal_ate
from causal_ate.classifiers.opening import kind_of, open_classifier
from causal_ate.classifiers.protocol import Options
from causal_ate.errors import UsageError
from causal_ate.networks import folders
from causal_ate.networks.references import ModelRef, Placement
from causal_ate.runtime import storage
from commands import build, run
from tiny_models import example_rows, example_tokenizer

LIMIT = 24
LABELS = {"id2label": {"0": "fine", "1": "rude"}}
TEXTS = [text for text, _ in example_rows()[:20]] + ["", "[SEP] you", "you idiot " * 40]
INPUTS = ("input_ids", "attention_mask", "token_type_ids")


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")


def saved(folder, config=LABELS, shape=("batch", "tokens"), file="model.onnx", last="Identity", **saving):
    """Save an ONNX model that averages embeddings in dynamic int8, whose scale depends on the batch."""
    tokenizer, generator = example_tokenizer(), np.random.default_rng(0)
    tokenizer.model_max_length = LIMIT
    tokenizer.save_pretrained(folder)
    weights = {"words": (len(tokenizer), 8), "types": (2, 8), "seen": (2, 8), "head": (8, 2)}
    steps = [
        ("Gather", ["words", "input_ids"], ["a"]),
        ("Gather", ["types", "token_type_ids"], ["b"]),
        ("Gather", ["seen", "attention_mask"], ["c"]),
        ("Sum", ["a", "b", "c"], ["sum"]),
        ("DynamicQuantizeLinear", ["sum"], ["bytes", "scale", "zero"]),
        ("DequantizeLinear", ["bytes", "scale", "zero"], ["rounded"]),
        ("MatMul", ["rounded", "head"], ["each"]),
    ]
    nodes = [helper.make_node(*step) for step in steps]
    nodes.append(helper.make_node("ReduceMean", ["each"], ["mean"], axes=[1], keepdims=0))
    graph = helper.make_graph(
        [*nodes, helper.make_node(last, ["mean"], ["logits"])],
        "classifier",
        [helper.make_tensor_value_info(name, TensorProto.INT64, shape) for name in INPUTS],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, None)],
        [
            numpy_helper.from_array(generator.normal(0, 0.4, size).astype("float32"), name)
            for name, size in weights.items()
        ],
    )
    (folder / file).parent.mkdir(exist_ok=True)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    onnx.save(model, folder / file, **saving)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def runtime(folder, inputs, file="model.onnx", rows=1, **options):
    import onnxruntime

    session, options = onnxruntime.InferenceSession(folder / file), {"max_length": LIMIT} | options
    encoded = (example_tokenizer()(*each, truncation=True, **options) for each in inputs)
    feeds = ({name: np.array([each[name]] * rows) for name in INPUTS} for each in encoded)
    return np.array([session.run(None, feed)[0][0] for feed in feeds], float)


def scores(given, *targets, **options):
    classifier = pickle.loads(pickle.dumps(open_classifier(given, Options(targets or ("1",), **options))))
    return classifier.load(Placement()).score_texts(TEXTS)[:, 0]


def test_each_text_scores_as_it_does_alone(tmp_path):
    folder = saved(tmp_path)
    logits = runtime(folder, zip(TEXTS))
    assert np.allclose(scores(folder, "rude"), special.softmax(logits, 1)[:, 1], atol=1e-9)
    assert np.allclose(
        scores(folder / "model.onnx", activation="sigmoid"), special.expit(logits[:, 1]), atol=1e-9
    )
    classifier = open_classifier(str(folder), Options(("rude",), "none", context_column="before"))
    contexts, texts = TEXTS[-3:], TEXTS[:3]
    pairs = classifier.predict(texts, contexts)["rude"]
    assert np.allclose(pairs, runtime(folder, zip(contexts, texts, strict=True))[:, 1], atol=1e-9)
    assert classifier.load(Placement()).are_cut(["you " * (LIMIT - 2), "you " * (LIMIT - 1)]) == [False, True]


def test_the_limit_left_in_the_tokenizers_file_holds_only_where_no_config_states_one(tmp_path):
    stale, bare = saved(tmp_path / "stale"), saved(tmp_path / "bare")
    for folder in (stale, bare):
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.enable_truncation(8)
        tokenizer.enable_padding(length=8)
        tokenizer.save(str(folder / "tokenizer.json"))
    (bare / "tokenizer_config.json").unlink()
    assert np.allclose(scores(bare, activation="none"), runtime(bare, zip(TEXTS), max_length=8)[:, 1])

    texts = ["you " * 12 + "idiot", "you " * 12 + "thing"]
    table = causal_ate.build(
        texts[:1], classifier=stale, target="rude", words=["idiot"], replace_with=["thing"], no_probes=True
    )
    before, after = special.softmax(runtime(stale, zip(texts)), 1)[:, 1]
    assert abs(before - after) > 1e-3
    assert table.lookup("idiot").ate == pytest.approx(before - after, abs=1e-6)


@pytest.mark.parametrize(("stated", "function"), [("sigmoid", special.expit), ("none", np.array)])
def test_the_configs_function_to_apply_gives_the_scores(tmp_path, stated, function):
    folder = saved(tmp_path, LABELS | {"function_to_apply": stated})
    assert np.allclose(scores(folder), function(runtime(folder, zip(TEXTS))[:, 1]))


def test_only_a_fixed_shape_is_padded(tmp_path):
    fixed = saved(tmp_path, shape=(2, 16))
    padded = runtime(fixed, zip(TEXTS), rows=2, max_length=16, padding="max_length")
    assert np.allclose(scores(fixed, activation="none"), padded[:, 1])


def test_the_revision_covers_the_models_own_files_and_a_worker_copies_them(tmp_path, monkeypatch):
    outside = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    folder = saved(tmp_path / "hub", file="onnx/model.onnx", **outside)
    first = open_classifier(folder, Options(("1",)))
    (folder / "log.txt").write_text("This is no part of the model.")
    assert open_classifier(folder, Options(("1",))).revision == first.revision

    bucket = f"memory://{tmp_path.name}"
    storage.filesystem(bucket).put(str(folder), bucket, recursive=True)
    monkeypatch.setattr(folders, "HF_ASSETS_CACHE", tmp_path / "cache")
    here = first.predict(TEXTS)["rude"]
    first.model = ModelRef(bucket, first.revision, files=first.model.files)
    assert (first.predict(TEXTS)["rude"] == here).all()

    weights = folder / "onnx" / "weights.bin"
    weights.write_bytes(bytes(4) + weights.read_bytes()[4:])
    assert open_classifier(folder, Options(("1",))).revision != first.revision


def test_a_folder_with_torchs_weights_too_is_a_transformers_model(tiny_classifier, tmp_path):
    both = shutil.copytree(tiny_classifier, tmp_path / "both")
    (both / "model.onnx").touch()
    assert kind_of(both) is kind_of(tiny_classifier) is not kind_of(both / "model.onnx")


def test_mistakes_are_named(tmp_path, monkeypatch):
    def refused(given, message):
        with pytest.raises(UsageError, match=message):
            open_classifier(given, Options(("1",)))

    refused(saved(tmp_path / "bare", {"architectures": ["BertModel"]}), "Add `activation='sigmoid'`")
    refused(saved(tmp_path / "shares", last="Softmax"), "`activation='none'` if they are scores already")
    refused(saved(tmp_path / "other", {"id2label": {"0": "one"}}), "gives 2 numbers .* names 1 labels")
    refused(tmp_path / "absent.onnx", "does not exist")
    folder = saved(tmp_path / "two")
    (folder / "broken.onnx").write_text("no graph")
    refused(folder, "several ONNX models.*broken.onnx")
    refused(folder / "broken.onnx", "cannot be loaded")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    refused(folder / "model.onnx", r"pip install 'causal-ate\[onnx\]'")
    (folder / "tokenizer.json").unlink()
    refused(folder / "model.onnx", "no tokenizer.json beside it")


def test_a_build_and_its_audit_from_the_command_line(corpus, tmp_path):
    (neutral := tmp_path / "neutral.txt").write_text("thing\n")
    flags = ["--classifier", saved(tmp_path / "model"), "--target", "rude", "--replace-with", neutral]
    table = build(tmp_path / "table", corpus, *flags, "--no-probes")
    assert table.to_pandas()["ate"].abs().max() > 0.01
    outcome = run("audit", tmp_path / "table", corpus)
    assert outcome.status == 0, outcome.err
    assert "changed" not in outcome.out + outcome.err
