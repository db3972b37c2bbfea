"""Finding a checkpoint's files, and checking them. Only JSON and safetensors are ever opened."""

import dataclasses
import importlib
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from kernelbook.llama import config as configs
from kernelbook.llama.config import Config, read_json
from kernelbook.llama.weights import Weights, expect_model_fits
from kernelbook.runtime.arrays import bfloat16
from kernelbook.runtime.needs import require

DTYPES = {"BF16": bfloat16, "F16": np.dtype("float16"), "F32": np.dtype("float32")}
WHOLE, INDEX = "model.safetensors", "model.safetensors.index.json"
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def plumbing(module: str) -> Any:
    """A package of the ``llama`` extra, or a sentence on how to install it."""
    package = module.partition(".")[0]
    require(packages={package: "tokenizers<1" if package == "tokenizers" else package})
    return importlib.import_module(module)


class Source:
    """A folder, or a repository on the Hugging Face Hub, whose files are fetched one at a time."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        if not isinstance(name, str | os.PathLike):
            raise TypeError(
                f"name must be a folder or a name on the Hub, not {type(name).__name__}"
            )
        self.name, folder = os.fspath(name), Path(name).expanduser()
        self._folder = folder if self.name and folder.is_dir() else None
        self._offline: ConnectionError | None = None
        if not self._folder and not (isinstance(name, str) and _HUB_NAME.fullmatch(name)):
            raise FileNotFoundError(
                f"{self.name!r} is neither a folder nor a name on the Hugging Face Hub, such as "
                "HuggingFaceTB/SmolLM2-135M-Instruct"
            )

    def find(self, file: str) -> Path | None:
        """A file that need not exist. With no network, what was downloaded has to do."""
        if self._folder:
            return self._folder / file if (self._folder / file).is_file() else None
        return self._download(file)

    def path(self, *choices: str, advice: str = "") -> Path:
        """The first of these files that exists."""
        if found := next(filter(None, map(self.find, choices)), None):
            return found
        raise self._offline or FileNotFoundError(f"{self.name} has no {choices[0]}{advice}")

    def _download(self, file: str) -> Path | None:
        hub = plumbing("huggingface_hub")
        # What an earlier run learned needs no network, be it the file or its absence.
        if (known := hub.try_to_load_from_cache(self.name, file)) or self._offline:
            return Path(known) if isinstance(known, str) else None
        try:
            # A download retries for a long time. This question fails at once.
            hub.get_hf_file_metadata(hub.hf_hub_url(self.name, file), timeout=5)
            return Path(hub.hf_hub_download(self.name, file))
        except Exception as error:  # The HTTP library's classes differ between releases.
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status in (401, 403) or (status, file) == (404, "config.json"):
                raise FileNotFoundError(
                    f"{self.name} is not a folder, nor a model on the Hugging Face Hub that is "
                    f"open to you (HTTP {status}). A gated one needs `hf auth login`"
                ) from None
            if getattr(error, "errno", None):  # such as a full disk
                raise
            if status != 404:
                cause = str(error).strip().partition("\n")[0] or type(error).__name__
                self._offline = ConnectionError(
                    f"{self.name} is not a folder and is not yet downloaded, and there is no "
                    f"network connection to the Hugging Face Hub: {cause}"
                )
            return None

    def optional_json(self, file: str) -> dict[str, Any]:
        return read_json(path) if (path := self.find(file)) else {}


def read_config(name: str | os.PathLike[str]) -> Config:
    """A checkpoint's sizes, without its weights. It is named as for :func:`load`."""
    return _config(Source(name))


def _config(source: Source) -> Config:
    config = configs.parse(read_json(source.path("config.json")))
    more = configs.stop_tokens(source.optional_json("generation_config.json"))
    return dataclasses.replace(config, stop=tuple(dict.fromkeys(config.stop + more)))


def _files(source: Source) -> list[Path]:
    advice = ", whole or in shards. A pickle such as pytorch_model.bin is never loaded"
    if (index := source.path(WHOLE, INDEX, advice=advice)).name == WHOLE:
        return [index]
    homes = read_json(index).get("weight_map")
    if not isinstance(homes, dict) or not all(
        isinstance(name, str) and re.fullmatch(r"[\w.-]+\.safetensors", name)
        for name in homes.values()
    ):
        raise ValueError(f"{index} must have a weight_map to .safetensors files in its own folder")
    return [source.path(name) for name in sorted(set(homes.values()))]


def read_weights(checkpoint: str | os.PathLike[str], bits: int | None) -> Weights:
    """The size is checked before any weight is fetched, and every tensor before any is read."""
    source = Source(checkpoint)
    config, settings = _config(source), source.optional_json("config.json")
    is_wide = (settings.get("dtype") or settings.get("torch_dtype")) == "float32"
    expect_model_fits(config, 4 if is_wide else 2, bits)

    safetensors = plumbing("safetensors")
    homes: dict[str, Any] = {}
    for path in _files(source):
        try:
            file = safetensors.safe_open(path, "np")
        except safetensors.SafetensorError as error:
            raise ValueError(f"{path} is truncated or damaged: {error}") from None
        homes |= dict.fromkeys(file.keys(), file)

    # Of two names for one tensor, safetensors keeps only one.
    stored_as = (
        {EMBEDDING: HEAD} if config.tied and HEAD in homes and EMBEDDING not in homes else {}
    )

    def read(name: str, *_: object) -> np.ndarray:
        name = stored_as.get(name, name)
        return homes[name].get_tensor(name)

    shapes = config.shapes() | ({HEAD: (config.vocabulary, config.width)} if HEAD in homes else {})
    dtypes = {}
    for wanted, shape in shapes.items():
        if (name := stored_as.get(wanted, wanted)) not in homes:
            raise ValueError(f"The tensor {name} is missing from {source.name}")
        stored = homes[name].get_slice(name)
        if (found := tuple(stored.get_shape())) != shape:
            raise ValueError(f"The tensor {name} has shape {found}, and config.json needs {shape}")
        if stored.get_dtype() not in DTYPES:
            raise ValueError(
                f"The tensor {name} has the dtype {stored.get_dtype()}, and only bfloat16, "
                "float16 and float32 are supported"
            )
        dtypes[wanted] = DTYPES[stored.get_dtype()]
    for name in sorted(homes.keys() - shapes.keys()):
        if not name.endswith("rotary_emb.inv_freq"):  # Early checkpoints stored that table.
            raise ValueError(f"The tensor {name} has no place in the model of this config.json")

    if config.tied and {EMBEDDING, HEAD} <= homes.keys():  # Fine-tuning may have parted them.
        config = dataclasses.replace(config, tied=np.array_equal(read(EMBEDDING), read(HEAD)))
    return Weights(config, read, dtypes[EMBEDDING], bits)
