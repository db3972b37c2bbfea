"""A model's sizes, read from ``config.json`` in any of its spellings."""

import contextlib
import json
import math
import numbers
import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Shape = tuple[int, ...]


def integer(value: Any, what: str) -> int:
    with contextlib.suppress(TypeError):
        if not isinstance(value, bool):
            return operator.index(value)
    raise TypeError(f"{what} must be an integer, not {value!r}")


def token_ids(given: Any, what: str) -> Iterator[int]:
    """The integers in a list, an array, a tensor or an iterator."""
    listed = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(listed, str | bytes | Mapping) or not isinstance(listed, Iterable):
        raise TypeError(
            f"{what} must be a list of token ids, not {type(listed).__name__}. "
            "llama.Tokenizer makes one from text"
        )
    return (integer(token, f"A token id in {what}") for token in listed)


def _expect_positive(value: Any, what: str, whole: bool = False) -> None:
    kind: Any = numbers.Integral if whole else numbers.Real
    if isinstance(value, bool) or not (isinstance(value, kind) and 0 < value < 2**31 * 1e6):
        noun = "integer" if whole else "number"
        raise ValueError(f"{what} must be a positive {noun}, not {value!r}")


@dataclass(frozen=True)
class Config:
    """The sizes and constants of a Llama model."""

    layers: int
    #: The length of a token's vector, and of the MLP's inner one.
    width: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    #: The most tokens in a prompt and its continuation together.
    context: int = 2048
    #: Whether the embedding table also scores the next token.
    tied: bool = False
    eps: float = 1e-5
    theta: float = 10000.0
    #: RoPE's frequencies are divided by this. With ``llama3``, only the slow ones are.
    slowdown: float = 1.0
    #: Llama 3's low and high frequency factors, and the context that it was first trained with.
    llama3: tuple[float, float, float] | None = None
    #: The tokens that end a text.
    stop: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for name in (*_SIZES, "eps", "theta", "slowdown"):
            _expect_positive(getattr(self, name), name, whole=name in _SIZES)
        if self.heads % self.kv_heads:
            raise ValueError(
                f"The {self.heads} heads (num_attention_heads) must be a multiple of the "
                f"{self.kv_heads} kv_heads (num_key_value_heads)"
            )
        size = self.head_size
        if size % 2 or size > 32 * math.gcd(size, 8):  # a warp holds a key: see attend.cuh
            raise ValueError(
                f"A head_size (head_dim) of {size} is not supported: it must be a multiple of 2 "
                "up to 64, of 4 up to 128, or of 8 up to 256"
            )
        if self.llama3 is not None:
            if np.shape(self.llama3) != (3,):
                raise ValueError(f"llama3 must be three numbers: {', '.join(_LLAMA3)}")
            if self.llama3[0] >= self.llama3[1]:
                raise ValueError("Llama 3's high_freq_factor must be above its low_freq_factor")

    def checked_prompt(self, ids: Iterable[int], count: int = 0) -> list[int]:
        """The prompt as a list. It raises unless that and ``count`` more tokens suit this model."""
        if not (prompt := [*token_ids(ids, "ids")]):
            raise ValueError("The prompt is empty: the model needs at least one token to continue")
        if integer(count, "count") < 0:
            raise ValueError(f"The count of tokens must not be negative, and is {count}")
        if len(prompt) + count > self.context:
            raise ValueError(
                f"The context is full: it holds {self.context:,} tokens, and the prompt has "
                f"{len(prompt):,}" + f" with {count:,} to come" * bool(count)
            )
        for token in prompt:
            if not 0 <= token < self.vocabulary:
                raise ValueError(
                    f"The token {token} is outside the vocabulary, 0 to {self.vocabulary - 1:,}"
                )
        return prompt

    def frequencies(self) -> np.ndarray:
        """The angle in radians by which each pair of a head turns, for each position."""
        plain = self.theta ** -(np.arange(0, self.head_size, 2) / self.head_size)
        if self.llama3 is None:
            return plain / self.slowdown
        low, high, trained = self.llama3
        turns = plain * trained / (2 * math.pi)
        kept = np.clip((turns - low) / (high - low), 0, 1)
        return plain * (kept + (1 - kept) / self.slowdown)

    def layer_shapes(self) -> dict[str, Shape]:
        """A layer's tensors, by their published names, in the order of ``weights.Layer``."""
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        return {
            "input_layernorm": (self.width,),
            "self_attn.q_proj": (queries, self.width),
            "self_attn.k_proj": (keys, self.width),
            "self_attn.v_proj": (keys, self.width),
            "self_attn.o_proj": (self.width, queries),
            "post_attention_layernorm": (self.width,),
            "mlp.gate_proj": (self.hidden, self.width),
            "mlp.up_proj": (self.hidden, self.width),
            "mlp.down_proj": (self.width, self.hidden),
        }

    def shapes(self) -> dict[str, Shape]:
        """Every tensor of a checkpoint."""
        table = self.vocabulary, self.width
        shapes = {"model.embed_tokens.weight": table, "model.norm.weight": (self.width,)}
        for layer in range(self.layers):
            for name, shape in self.layer_shapes().items():
                shapes[f"model.layers.{layer}.{name}.weight"] = shape
        return shapes if self.tied else shapes | {"lm_head.weight": table}

    @property
    def layer_parameters(self) -> int:
        return sum(map(math.prod, self.layer_shapes().values()))

    @property
    def parameters(self) -> int:
        """How many weights there are."""
        tables = (2 - self.tied) * self.vocabulary * self.width
        return self.layers * self.layer_parameters + tables + self.width


#: What config.json calls each size.
_SIZES = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "hidden": "intermediate_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "head_size": "head_dim",
    "vocabulary": "vocab_size",
    "context": "max_position_embeddings",
}
_LLAMA3 = "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"
#: Settings that would change the arithmetic, with the one value that these kernels compute.
_FIXED = {
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_interleaved": False,
    "partial_rotary_factor": 1,
}

SMOLLM2_135M = Config(30, 576, 1536, 9, 3, 64, 49152, 8192, tied=True, theta=1e5)
LLAMA_1B = Config(
    16, 2048, 8192, 32, 8, 64, 128256, 131072, True, theta=5e5, slowdown=32.0, llama3=(1, 4, 8192)
)


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())  # which detects UTF-16 and a byte order mark
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is truncated or is not JSON: {error}") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold a JSON object")
    return content


def _positive(settings: dict[str, Any], key: str, default: Any = None, whole: bool = False) -> Any:
    value = default if settings.get(key) is None else settings[key]
    if value is None:
        raise ValueError(f"config.json has no {key}")
    _expect_positive(value, f"config.json: {key}", whole)
    return value


def _rope(settings: dict[str, Any], rope: dict[str, Any], context: int) -> dict[str, Any]:
    found = {"theta": _positive(rope, "rope_theta", _positive(settings, "rope_theta", 10000.0))}
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind not in ("default", "linear", "llama3"):
        raise ValueError(f"The RoPE scaling {kind!r} is not supported; llama3 and linear are")
    if kind != "default":
        found["slowdown"] = _positive(rope, "factor")
    if kind == "llama3":
        found["llama3"] = tuple(_positive({_LLAMA3[2]: context} | rope, key) for key in _LLAMA3)
    return found


def stop_tokens(settings: dict[str, Any]) -> tuple[int, ...]:
    given = settings.get("eos_token_id")
    return tuple(x for x in (given if isinstance(given, list) else [given]) if type(x) is int)


def parse(settings: dict[str, Any]) -> Config:
    """Refuse whatever the kernels would compute differently from the model's makers."""
    classes = settings.get("architectures") or ["LlamaForCausalLM"]
    if settings.get("model_type", "llama") != "llama" or classes != ["LlamaForCausalLM"]:
        named = (settings.get(key) for key in ("architectures", "model_type"))
        raise ValueError(
            "This model's architecture is {} (model_type {!r}), and only Llama's, "
            "LlamaForCausalLM, is supported".format(*named)
        )
    if settings.get("quantization_config"):
        raise ValueError("This checkpoint is already quantized; load the original with bits=4")
    rope = settings.get("rope_scaling") or settings.get("rope_parameters") or {}
    if not isinstance(rope, dict):
        raise ValueError(f"config.json: the RoPE scaling must be an object, not {rope!r}")
    for key, only in _FIXED.items():
        if (value := (settings | rope).get(key)) not in (None, only):
            raise ValueError(f"config.json has {key} = {value!r}, and only {only!r} is supported")

    heads, width = (_positive(settings, _SIZES[name], whole=True) for name in ("heads", "width"))
    defaults = {"kv_heads": heads, "head_size": width // heads, "context": 2048}
    sizes = {
        name: _positive(settings, key, defaults.get(name), True) for name, key in _SIZES.items()
    }
    return Config(
        **sizes,
        tied=bool(settings.get("tie_word_embeddings")),
        eps=_positive(settings, "rms_norm_eps", 1e-6),
        stop=stop_tokens(settings),
        **_rope(settings, rope, sizes["context"]),
    )


def published(config: Config) -> dict[str, Any]:
    """What :func:`parse` would make this of."""
    scaling: dict[str, Any] = {"rope_type": "linear", "factor": float(config.slowdown)}
    if config.llama3:
        scaling |= {"rope_type": "llama3", **dict(zip(_LLAMA3, config.llama3, strict=True))}
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        **{key: getattr(config, name) for name, key in _SIZES.items()},
        "tie_word_embeddings": config.tied,
        "rms_norm_eps": config.eps,
        "rope_theta": config.theta,
        "rope_scaling": scaling if config.llama3 or config.slowdown != 1 else None,
        "eos_token_id": list(config.stop) or None,
    }
