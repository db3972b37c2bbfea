"""Generating tokens with a whole model, beside transformers with the same weights."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelbook.llama import config as configs
from kernelbook.llama import decoding
from kernelbook.llama.model import Model, begin
from kernelbook.llama.sequence import Sequence
from kernelbook.runtime import device
from kernelbook.scoreboard import peers

#: A sample is this many greedy steps in a row, after a prompt of that many tokens.
TOKENS, PROMPT = 8, 128
LESSON = "transformers/fast_generation"
PEER = "transformers (torch.compile)"


def in_transformers(model: Model, torch: Any, tensor: Callable[[Any], Any]) -> Any:
    """transformers' model, on the same arrays."""
    library = importlib.import_module("transformers")
    config = library.LlamaConfig.from_dict(configs.published(model.config))
    with torch.device("meta"):
        theirs = library.LlamaForCausalLM(config)
    tensors = {name: tensor(array) for name, array in model.weights.named().items()}
    theirs.load_state_dict(tensors, assign=True)
    theirs.model.rotary_emb = type(theirs.model.rotary_emb)(config).to(theirs.lm_head.weight.device)
    return theirs.eval().requires_grad_(False)


def _peer(theirs: Any, torch: Any, ids: list[int]) -> Callable[[int], Any]:
    """One CUDA graph a token, argmax included, with a static cache no longer than it must be."""
    cache = importlib.import_module("transformers").StaticCache(theirs.config, PROMPT + TOKENS)
    prompt, first = torch.tensor([ids], device=theirs.device).split([PROMPT, 1], dim=1)
    with torch.no_grad():
        theirs(prompt, past_key_values=cache, logits_to_keep=1)
    token = first.clone(memory_format=torch.contiguous_format)
    torch._dynamo.mark_static_address(token)
    state = [token.view(()), *(layer.cumulative_length for layer in cache.layers)]
    at_start = [each.clone() for each in state]

    def step() -> Any:
        logits = theirs(token, past_key_values=cache).logits
        token.copy_(logits.argmax(-1))
        return logits

    torch.compiler.reset()
    compiled = torch.compile(step, mode="reduce-overhead", fullgraph=True, dynamic=False)

    @torch.no_grad()
    def run(count: int) -> Any:
        torch._foreach_copy_(state, at_start)  # one launch
        for _ in range(count):
            torch.compiler.cudagraph_mark_step_begin()
            logits = compiled()
        return logits

    return run


def _ours(model: Model, ids: list[int]) -> Callable[[int], Any]:
    sequence = Sequence(model.weights, PROMPT + TOKENS)
    begin(sequence, ids[:PROMPT])
    step = decoding.best(sequence)

    def run(count: int) -> Any:
        sequence.token.fill(ids[PROMPT])
        sequence.position.fill(PROMPT)
        for _ in range(count):
            step()
        return sequence.logits

    return run


def contenders(model: Model) -> dict[str, peers.Peer]:
    """Calls that each make ``TOKENS`` tokens. Each has given the plain forward pass's logits."""
    ids = np.random.default_rng(0).integers(model.config.vocabulary, size=PROMPT + 1).tolist()
    runs, expected = (
        {"ours": _ours(model, ids)},
        device.array_module().asarray(model.logits(ids)[-1]),
    )
    if importlib.util.find_spec("transformers") and (torch := peers.torch_with_cuda()):
        theirs = in_transformers(model, torch, peers.as_tensor)
        runs[PEER] = _peer(theirs, torch, ids)
    for name, run in runs.items():
        run(TOKENS)  # so that it is the graph that is checked
        error = peers.relative_error(run(1).ravel(), expected)
        if not error < peers.PEER_RELATIVE_ERROR:
            raise AssertionError(f"{name}: the logits are {error:.0%} from the plain pass's")
    return {name: lambda run=run: run(TOKENS) for name, run in runs.items()}  # type: ignore[misc]
