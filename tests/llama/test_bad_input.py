"""Each bad input gets a sentence that names the cause, and no kernel runs."""

import dataclasses
import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import tokenizers

import kernelbook as kb
from kernelbook import llama

from .checkpoints import GROUPED, tensors_of, write

UP = "model.layers.1.mlp.up_proj.weight"


@pytest.fixture(autouse=True)
def no_launch(monkeypatch):
    monkeypatch.setattr(kb.Kernel, "__call__", lambda *_, **__: pytest.fail("a kernel ran"))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "gpt2", "architectures": None}, "gpt2"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "SequenceClassification"),
        ({"rope_scaling": {"type": "yarn", "factor": 2.0}}, "RoPE scaling 'yarn'"),
        ({"rope_scaling": None, "rope_parameters": {"rope_type": "dynamic"}}, "'dynamic'"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 2.0}}, "no low_freq_factor"),
        ({"rope_scaling": "llama3"}, "must be an object"),
        ({"hidden_act": "gelu"}, "hidden_act = 'gelu'"),
        ({"attention_bias": True}, "attention_bias"),
        ({"quantization_config": {"bits": 4}}, "already quantized"),
        ({"hidden_size": None}, "no hidden_size"),
        ({"vocab_size": "101"}, "vocab_size must be a positive integer"),
        ({"rms_norm_eps": float("nan")}, "rms_norm_eps"),
        ({"num_key_value_heads": 3}, "multiple of.*num_key_value_heads"),
        ({"head_dim": 512}, "head_dim.* of 512"),
        ({"tie_word_embeddings": False}, "lm_head.weight is missing"),
        ({"num_hidden_layers": 2}, "model.layers.2.* has no place"),
    ],
)
def test_a_config(tmp_path, changes, words):
    with pytest.raises(ValueError, match=words):
        llama.load(write(tmp_path, **changes))


@pytest.mark.parametrize(
    ("tensor", "words"),
    [
        (None, "is missing"),
        (np.zeros((64, 136), "float16"), r"has shape \(64, 136\).* needs \(136, 64\)"),
        (np.zeros((136, 64), "int8"), "has the dtype I8"),
    ],
)
def test_a_tensor(tmp_path, tensor, words):
    tensors = {k: v for k, v in (tensors_of(GROUPED) | {UP: tensor}).items() if v is not None}
    with pytest.raises(ValueError, match=f"{UP} {words}"):
        llama.load(write(tmp_path, tensors=tensors))


@pytest.mark.parametrize("file", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("kept", [0, 20, -1])
def test_a_truncated_file(tmp_path, file, kept):
    path = write(tmp_path) / file
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=f"{file} is truncated"):
        llama.load(tmp_path)


def test_missing_files_and_pickles(tmp_path):
    with pytest.raises(FileNotFoundError, match="neither a folder nor a name"):
        llama.load(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match="has no config.json"):
        llama.load(tmp_path)
    (write(tmp_path, shards=2) / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match="has no model-00002"):
        llama.load(tmp_path)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {UP: "../other.safetensors"}}))
    with pytest.raises(ValueError, match="in its own folder"):
        llama.load(tmp_path)
    index.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(FileNotFoundError, match="pickle .* is never loaded"):
        llama.load(tmp_path)


def test_what_is_too_large_is_refused_before_any_weight_is_read(tmp_path):
    with pytest.raises(MemoryError, match="KV cache .* is too large"):
        llama.load(write(tmp_path, max_position_embeddings=10**12)).generate([1], 10**11)
    (write(tmp_path, num_hidden_layers=10**10) / "model.safetensors").unlink()
    with pytest.raises(MemoryError, match="billion parameters is too large"):
        llama.load(tmp_path)
    with pytest.raises(ValueError, match="bits must be 4"):
        llama.load(tmp_path, bits=8)


@pytest.mark.parametrize(
    ("ids", "count", "settings", "words"),
    [
        ([], 1, {}, "prompt is empty"),
        ([1, 101], 1, {}, "101 is outside the vocabulary"),
        ([-1], 1, {}, "-1 is outside the vocabulary"),
        ([1.0], 1, {}, "must be an integer"),
        ("hello", 1, {}, "Tokenizer"),
        ([1] * 601, 0, {}, "context is full"),
        ([1] * 599, 2, {}, "context is full"),
        ([1], -1, {}, "negative"),
        ([1], 1, {"temperature": -1}, "temperature"),
        ([1], 1, {"top_p": 2}, "top_p"),
        ([1], 1, {"step": "quick"}, "no step 'quick'"),
        ([1], 1, {"step": ["graph"]}, "no step"),
        (np.array(1), 1, {}, "ids must be a list of token ids, not int"),
        ({"input_ids": [1]}, 1, {}, "ids must be a list of token ids, not dict"),
        ([1], 1, {"stop": "</s>"}, "stop must be a list of token ids, not str"),
        ([1], 1, {"stop": ["</s>"]}, "in stop must be an integer"),
    ],
)
def test_a_call_raises_before_its_first_token_is_asked_for(ids, count, settings, words):
    with pytest.raises((ValueError, TypeError), match=words):
        llama.untrained(GROUPED).generate(ids, count, **settings)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"layers": 0}, "layers must be a positive integer"),
        ({"width": 64.0}, "width must be a positive integer"),
        ({"theta": 0}, "theta must be a positive number"),
        ({"kv_heads": 3}, "multiple of.*kv_heads"),
        ({"head_size": 15}, "head_size.* of 15"),
        ({"llama3": (4, 4, 32)}, "high_freq_factor must be above"),
        ({"llama3": 8}, "llama3 must be three"),
    ],
)
def test_a_config_of_ones_own(changes, words):
    with pytest.raises(ValueError, match=words):
        dataclasses.replace(GROUPED, **changes)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: llama.load(GROUPED), "folder or a name.*not Config"),
        (lambda: llama.untrained("maker/model"), "config must be a llama.Config"),
        (lambda: llama.untrained(GROUPED, "float64"), "dtype must be bfloat16"),
        (lambda: llama.untrained(GROUPED, seed="1"), "seed must be an integer"),
    ],
)
def test_an_argument_of_the_wrong_type(call, words):
    with pytest.raises(TypeError, match=words):
        call()


def test_no_network(tmp_path):
    with socket.socket() as closed:  # It is ours and never listens, so it refuses at once.
        closed.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HOME": tmp_path}
        code = "from kernelbook import llama; llama.load('maker/model')"
        environment = os.environ | hub | {"PYTHONPATH": os.pathsep.join(sys.path), "no_proxy": "*"}
        ran = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert b"ConnectionError: maker/model" in ran.stderr and b"no network" in ran.stderr
    assert b"Retrying" not in ran.stderr


def test_a_prompt_stays_text_and_a_template_reaches_no_python(tmp_path):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "user": 1, "{{1}}": 2}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    words.add_special_tokens(["<end>"])
    words.save(str(tmp_path / "tokenizer.json"))
    template = tmp_path / "chat_template.jinja"
    template.write_text("{{ messages[0].role }} {{ messages[0].content }}<end>")
    assert llama.Tokenizer(tmp_path).encode("{{1}}") == [1, 2, 3]
    assert llama.Tokenizer(tmp_path).encode("<end>") == [1, 0, 3]
    assert llama.Tokenizer(tmp_path).encode("{{1}}", chat=False) == [2]
    with pytest.raises(ValueError, match="prompt is empty"):
        llama.Tokenizer(tmp_path).encode(" ")
    with pytest.raises(TypeError, match="text must be one string, not list"):
        llama.Tokenizer(tmp_path).encode([{"role": "user", "content": "user"}])
    with pytest.raises(TypeError, match="ids must be a list of token ids"):
        llama.Tokenizer(tmp_path).stream(1)
    with pytest.raises(ValueError, match="-100 is outside the vocabulary"):
        list(llama.Tokenizer(tmp_path).stream([1, -100]))
    # What transformers gives every template.
    template.write_text(
        "{% if tools is none %}{%- generation %}user{% endgeneration -%}{% endif %}<end>"
    )
    assert llama.Tokenizer(tmp_path).encode("?") == [1, 3]
    template.write_text("{{ messages.__class__.__mro__ }}")
    with pytest.raises(ValueError, match="template cannot be used.*unsafe"):
        llama.Tokenizer(tmp_path).encode("user")
