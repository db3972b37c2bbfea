"""Whole models, against float64, against transformers, and against each other."""

import json

import numpy as np
import pytest
import tokenizers

import kernelbook as kb
from kernelbook import llama
from kernelbook.llama import decoding, reference
from kernelbook.llama.model import begin
from kernelbook.llama.sequence import Sequence

from .checkpoints import CASES, GROUPED, PROMPT, QUESTION, REAL_MODEL, tensors_of, write
from .record import EXPECTED, logits_in_transformers

RECORDED = json.loads(EXPECTED.read_text())
#: Logits are of about 1, and every vector on the way to them is rounded to the model's type.
ALLOWED = {"bfloat16": 0.08, "float16": 0.01, "float32": 2e-5}
BFLOAT16, FLOAT32, ODD = CASES


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {name: write(tmp_path_factory.mktemp("model"), *case) for name, case in CASES.items()}


def assert_close(got, want, model):
    np.testing.assert_allclose(got, want, rtol=0, atol=ALLOWED[model.weights.dtype.name])


@pytest.mark.parametrize("name", CASES)
def test_logits_match_float64_and_that_matches_transformers(folders, name):
    model = llama.load(folders[name])
    assert model.config == CASES[name][0]
    want = reference.logits(model.weights, PROMPT)
    np.testing.assert_allclose(want[-1, :8], RECORDED[name], atol=2e-5)
    assert_close(model.logits(PROMPT), want, model)
    assert_close(model.logits(PROMPT[:1]), want[:1], model)


@pytest.mark.parametrize("name", CASES)
def test_logits_match_transformers(folders, name):
    pytest.importorskip("transformers")
    on_gpu = kb.current_device().is_gpu and pytest.importorskip("torch").cuda.is_available()
    model, ids = llama.load(folders[name]), PROMPT * 15
    want = logits_in_transformers(folders[name], ids, "cuda" if on_gpu else "cpu")
    assert_close(model.logits(ids), want, model)


@pytest.mark.parametrize("stored", ["only the head", "a copy", "another head"])
def test_a_tied_model_scores_with_the_head_that_is_stored(tmp_path, stored):
    tensors = tensors_of(GROUPED)
    table = tensors["model.embed_tokens.weight"]
    head = tensors["lm_head.weight"] = -table if stored == "another head" else table
    if stored == "only the head":
        del tensors["model.embed_tokens.weight"]
    weights = llama.load(write(tmp_path, shards=2, tensors=tensors)).weights
    assert np.array_equal(kb.to_host(weights.embedding), table)
    assert np.array_equal(kb.to_host(weights.head), head)
    assert (weights.head is weights.embedding) == (stored != "another head")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tmp_path, encoding):
    config = write(tmp_path) / "config.json"
    config.write_text(config.read_text().replace(", ", ",\n"), encoding, newline="\r\n")
    assert llama.read_config(tmp_path) == GROUPED
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "hello": 1}, "?"))
    (tmp_path / "tokenizer.json").write_text(words.to_str(), "utf-8-sig")
    (tmp_path / "chat_template.jinja").write_text("{{ messages[0].content }}", "utf-8-sig")
    assert llama.Tokenizer(tmp_path).encode("hello") == [1]


def check_steps(model, step, prompt, count):
    """Each step's logits must be those of the text so far, and its token their largest."""
    sequence, ids, seen = Sequence(model.weights, len(prompt) + count), list(prompt), []
    try:
        take = llama.STEPS[step](sequence)
    except kb.Unsupported as reason:
        pytest.skip(str(reason))
    begin(sequence, ids)
    for _ in range(count):
        ids += kb.to_host(sequence.token).tolist()
        take()
        seen.append(kb.to_host(sequence.logits)[0].copy())
        assert kb.to_host(sequence.token) == seen[-1].argmax()
    assert_close(seen, reference.logits(model.weights, ids)[-count:], model)


@pytest.mark.parametrize("step", llama.STEPS)
def test_a_step_continues_a_prompt(folders, step):
    check_steps(llama.load(folders[BFLOAT16]), step, PROMPT, kb.size(gpu=40, sim=2))


@pytest.mark.parametrize("step", ["graph", "dependent_launch", "persistent"])
def test_a_step_crosses_to_a_cache_that_blocks_share(folders, step):
    prompt = np.random.default_rng(0).integers(67, size=255).tolist()
    check_steps(llama.load(folders[FLOAT32]), step, prompt, kb.size(gpu=300, sim=2))


@pytest.mark.gpu
@pytest.mark.parametrize("step", llama.STEPS)
@pytest.mark.parametrize(
    ("config", "dtype", "length"),
    [
        (llama.Config(2, 576, 1536, 9, 3, 64, 1001), kb.bfloat16, 1100),
        (llama.Config(1, 1024, 8200, 40, 8, 128, 3000), "float16", 760),
    ],
)
def test_a_step_at_real_sizes(config, dtype, length, step):
    prompt = np.random.default_rng(0).integers(1000, size=length).tolist()
    check_steps(llama.untrained(config, dtype), step, prompt, 12)


@pytest.mark.parametrize("name", CASES)
def test_greedy_tokens_are_the_likeliest_near_ties_apart(folders, name):
    model = llama.load(folders[name])
    new = list(model.generate(np.array(PROMPT), 6))
    want = reference.logits(model.weights, PROMPT + new)[len(PROMPT) - 1 : -1]
    assert [type(token) for token in new] == [int] * 6
    assert_close(want[range(6), new], want.max(axis=1), model)
    assert list(model.generate(PROMPT, 0)) == []
    assert list(model.generate(PROMPT, 6, stop=[new[3]])) == new[: new.index(new[3])]


def test_stop_is_one_token_or_several_in_any_form(folders):
    class Tensor(list):  # Like PyTorch's, its elements would equal nothing in a set.
        tolist = list.copy

        def __iter__(self):
            return (object() for _ in range(len(self)))

    model = llama.load(folders[FLOAT32])
    (first,) = model.generate(PROMPT, 1, stop=None)
    for stop in first, np.int64(first), {first, 128001}, np.array([first]), Tensor([first]):
        assert list(model.generate(PROMPT, 1, stop=stop)) == []


def test_a_seed_repeats_its_draws_even_beside_another_text(folders):
    model = llama.load(folders[FLOAT32])
    settings = {"temperature": 1.5, "top_k": 5, "top_p": 0.99}
    texts = [model.generate(PROMPT, 8, seed=seed, **settings) for seed in (1, 1, 2)]
    first, again, other = zip(*zip(*texts, strict=True), strict=True)
    assert first == again != other
    want = reference.logits(model.weights, [*PROMPT, *first])[len(PROMPT) - 1 : -1]
    assert (want[range(8), first] > np.sort(want)[:, -5] - 1e-4).all()


@pytest.mark.parametrize("name", [BFLOAT16, FLOAT32])
def test_four_bits_compute_with_the_rounded_weights(folders, name):
    whole, model = llama.load(folders[name]), llama.load(folders[name], bits=4)
    assert model.weights.bytes_a_token < whole.weights.bytes_a_token
    got = model.logits(PROMPT)
    assert_close(got, reference.logits(model.weights, PROMPT), model)
    assert np.corrcoef(got.ravel(), whole.logits(PROMPT).ravel())[0, 1] > 0.9
    check_steps(model, "graph", PROMPT, 3)


def test_best_passes_over_what_the_model_or_the_card_lacks(folders):
    with pytest.raises(kb.Unsupported, match="multiples of 8"):
        llama.load(folders[ODD]).generate(PROMPT, 2, step="fusion")
    with kb.simulator("T4"):
        model = llama.untrained(GROUPED)
        for step in decoding.persistent, decoding.dependent_launch:
            with pytest.raises(kb.Unsupported, match="sm_90"):
                step(Sequence(model.weights, 8))
        check_steps(model, "fusion", PROMPT, 1)


def test_the_real_model_gives_transformers_greedy_tokens():
    try:
        tokenizer, model = llama.Tokenizer(REAL_MODEL), llama.load(REAL_MODEL)
    except ConnectionError as reason:
        pytest.skip(str(reason))
    prompt = tokenizer.encode(QUESTION)
    assert prompt == RECORDED["prompt"]
    answer = list(model.generate(prompt, len(RECORDED["answer"])))
    assert answer == RECORDED["answer"]
    assert "".join(tokenizer.stream(answer)) == RECORDED["text"]
