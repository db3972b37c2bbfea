"""Between text and tokens."""

import datetime
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

from kernelbook.llama.checkpoint import Source, plumbing
from kernelbook.llama.config import token_ids

#: A tag of transformers' own, which only marks the assistant's words for training.
_GENERATION = re.compile(r"(\{%[-+]?\s*(?:end)?)generation\b")


def _refuse(reason: str) -> NoReturn:
    raise ValueError(reason)


class Tokenizer:
    """The ``tokenizer.json`` of a checkpoint, which is named as for :func:`load`."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        source, self._library = Source(name), plumbing("tokenizers")
        path = source.path("tokenizer.json")
        try:
            self._tokenizer = self._library.Tokenizer.from_str(path.read_text("utf-8-sig"))
        except Exception as error:  # It raises no narrower class.
            raise ValueError(f"{path} is truncated or is not a tokenizer: {error}") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._settings = source.optional_json("tokenizer_config.json")
        template = self._settings.get("chat_template")
        if not template and (own := source.find("chat_template.jinja")):
            template = own.read_text(encoding="utf-8-sig")
        if isinstance(template, list):
            template = {each["name"]: each["template"] for each in template}.get("default")
        self._template = _GENERATION.sub(r"\1with", template or "")

    def encode(self, text: str, chat: bool = True) -> list[int]:
        """Token ids for a prompt. With ``chat``, a chat model gets it as a question to answer."""
        if not isinstance(text, str):
            raise TypeError(f"text must be one string, not {type(text).__name__}")
        if not text.strip():
            raise ValueError("The prompt is empty: the model needs some text to continue")
        text = text.encode(errors="replace").decode()  # A command line may hold any bytes.
        if not (chat and self._template):
            return self._tokenizer.encode(text).ids
        question, added = self._as_question(text), self._tokenizer.get_added_tokens_decoder()
        if not any(token.special and token.content in text for token in added.values()):
            return self._ids(question)
        # The text mentions a marker, which must not act as one.
        before, _, after = self._as_question("\0").partition("\0")
        return self._ids(before) + self._ids(text, markers=False) + self._ids(after)

    def _ids(self, text: str, markers: bool = True) -> list[int]:
        self._tokenizer.encode_special_tokens = not markers
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        self._tokenizer.encode_special_tokens = False
        return ids

    def _as_question(self, text: str) -> str:
        """The template comes with the model, so it is filled in where it can reach no Python."""
        sandbox = plumbing("jinja2.sandbox").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        names: dict[str, Any] = {
            key: value.get("content") if isinstance(value, dict) else value
            for key, value in self._settings.items()
            if key.endswith("_token")
        }
        try:
            return sandbox.from_string(self._template).render(
                names,
                messages=[{"role": "user", "content": text}],
                add_generation_prompt=True,
                tools=None,
                documents=None,
                raise_exception=_refuse,
                strftime_now=datetime.datetime.now().strftime,
            )
        except Exception as error:
            raise ValueError(f"The model's chat template cannot be used: {error}") from None

    def stream(self, ids: Iterable[int]) -> Iterator[str]:
        """Yield the text as its tokens arrive. A character of several tokens waits for the last."""
        return self._texts(token_ids(ids, "ids"))

    def _texts(self, ids: Iterator[int]) -> Iterator[str]:
        decoder = self._library.decoders.DecodeStream(skip_special_tokens=True)
        for token in ids:
            if not 0 <= token < 2**32:  # A model's table may be padded, so others give no text.
                raise ValueError(f"The token {token} is outside the vocabulary")
            if text := decoder.step(self._tokenizer, token):
                yield text
