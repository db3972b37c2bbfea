"""CUDA source text: reading it, following its includes, and finding its kernels."""

import functools
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernelbook.support.tracebacks import Reported

#: The book's kernels. ``#include "common/vector.cuh"`` finds a header here from any source.
KERNELS = Path(__file__).resolve().parents[1] / "kernels"
#: Where the book's kernels are looked for, in order. A reader's copies go in front.
folders = [KERNELS]
MAX_SOURCE_BYTES = 1 << 20
RAW_STRING = 'put CUDA text in a raw Python string, as in r"""...""".'

#: A raw string, a string or a character. The apostrophes in 1'000'000 start none.
LITERAL = (
    r'\b(?:u8|[uUL])?R"(?P<mark>[^\s()\\]{0,16})\((?s:.*?)(?:\)(?P=mark)"|\Z)'
    r'|"(?:\\(?s:.)|[^"\\\n])*"?'
    r"|'[^'\\\n]'|'\\.'|(?<!\w)'(?:\\.|[^'\\\n]){1,9}'"
)
LITERAL_OR_COMMENT = re.compile(rf"({LITERAL})|//(?:\\\n|.)*|/\*(?s:.*?)(?:\*/|\Z)")
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*([<"])([^>"\n]+)', re.MULTILINE)
_MACRO_INCLUDE = re.compile(r"^[ \t]*#[ \t]*include[ \t]+\w", re.MULTILINE)
_IF_OR_INCLUDE = re.compile(r'^[ \t]*#[ \t]*(?:(if|endif)|include[ \t]*"(.+?)")', re.MULTILINE)
#: In Big5, GBK and Shift-JIS a character may end in a backslash's byte, which joins two lines.
FALSE_BACKSLASH = re.compile(r"(?<=[^\0-\x7f])\\(?=[ \t]*$)", re.MULTILINE)
ATTRIBUTE = re.compile(
    r"__(?:launch_bounds|cluster_dims|maxnreg)__\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
)
_KERNEL = re.compile(
    r"__global__(?:\s++\w++){0,16}?\s++(\w++)\s*+\(((?:(?!__global__)[^{};])*)\)\s*\{"
)
_VARIABLE = re.compile(r"__(?:device|constant|managed)__(?:[^(){};=]|\(\d+\))*+[;={]")
_NEEDS = re.compile(r"^[ \t]*// Needs: sm_(\d+)(a?)\b", re.MULTILINE)


class CompileError(Reported):
    """CUDA source did not compile. The message gives the file, the line and the cause."""


@dataclass(frozen=True)
class Declaration:
    """A ``__global__`` function as the text declares it."""

    parameter_names: tuple[str, ...]
    is_template: bool


@dataclass(frozen=True)
class Source:
    """A file of CUDA, with the local headers that it includes."""

    name: str
    text: str
    headers: tuple[tuple[str, str], ...] = ()
    files: frozenset[Path] = frozenset()
    #: Names and values to be defined before the first line.
    macros: tuple[tuple[str, str], ...] = ()
    #: Where the compiler must look for a header that only a macro names.
    search_path: tuple[Path, ...] = ()

    @property
    def texts(self) -> dict[str, str]:
        return {self.name: self.text, **dict(self.headers)}

    def kernels(self) -> dict[str, Declaration]:
        return _declarations("\n;".join(self.texts.values()))

    def has_variables(self) -> bool:
        """Whether it declares a ``__device__`` or ``__constant__`` variable."""
        return any(_VARIABLE.search(code_only(text)) for text in self.texts.values())

    def includes(self) -> set[str]:
        codes = map(without_comments, self.texts.values())
        return {match[2] for code in codes for match in _INCLUDE.finditer(code)}

    def needs(self, arch: int = 0, among: Collection[str] | None = None) -> str | None:
        """The newest architecture that a ``// Needs: sm_80`` line asks for and ``arch`` is not.

        Only the compiler knows whether an include under ``#if`` counts. Without its list,
        ``among``, such a header is left out.
        """
        texts = self.texts
        names = self._always_read() if among is None else texts.keys() & among
        found = [(int(n), exact) for name in names for n, exact in _NEEDS.findall(texts[name])]
        # A target such as sm_90a has instructions that later cards dropped.
        unmet = [(n, exact) for n, exact in found if (arch != n if exact else arch < n)]
        return "sm_{}{}".format(*max(unmet)) if unmet else None

    def _always_read(self) -> list[str]:
        names, texts = [self.name], self.texts
        for name in names:
            depth = 0
            for word, header in _IF_OR_INCLUDE.findall(without_comments(texts[name])):
                depth += (word == "if") - (word == "endif")
                if depth == 0 and header in texts and header not in names:
                    names.append(header)
        return names


def _blank(match: re.Match[str]) -> str:
    return re.sub(".", " ", match[0])


@functools.lru_cache(maxsize=64)
def without_comments(text: str) -> str:
    """CUDA source with spaces for its comments, and everything else where it was."""
    return LITERAL_OR_COMMENT.sub(lambda match: match[1] or _blank(match), text)


@functools.lru_cache(maxsize=16)
def code_only(text: str) -> str:
    """The same, with spaces for its strings and characters too."""
    return LITERAL_OR_COMMENT.sub(_blank, text)


def _declarations(text: str) -> dict[str, Declaration]:
    code = ATTRIBUTE.sub(" ", code_only(text))
    found = {}
    for match in _KERNEL.finditer(code):
        start = max(code.rfind(mark, 0, match.start()) for mark in ";}")
        parameters = re.sub(r"<[^<>]*>|\([^()]*\)", " ", match[2]).split(",")
        words = (re.findall(r"\w+", re.split(r"[=\[]", each)[0]) for each in parameters)
        names = tuple(each[-1] if len(each) > 1 else "" for each in words)
        found[match[1]] = Declaration(names, "template" in code[start + 1 : match.start()])
    return found


def read(path: Path) -> str:
    if path.stat().st_size > MAX_SOURCE_BYTES:
        raise CompileError(f"{path.name} is larger than 1 MiB, the limit for a CUDA source file")
    # Bytes outside UTF-8 can only be in comments and strings.
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise CompileError(f"{path.name} is UTF-16 or is not text. Save it as UTF-8.")
    text = _as_typed(text)
    return FALSE_BACKSLASH.sub("", text) if "\ufffd" in text else text


def _as_typed(text: str) -> str:
    """Code copied from a web page has no-break spaces, which look right and do not compile."""
    return text.removeprefix("\ufeff").replace("\xa0", " ")


def find(file: str) -> Path:
    """The path of one of the book's kernels, such as ``sgemm/naive.cu``."""
    return next((each / file for each in folders if (each / file).is_file()), KERNELS / file)


def load(source: str | os.PathLike[str]) -> Source:
    """Take CUDA text, or the path of a ``.cu`` file."""
    if isinstance(source, str) and not re.fullmatch(r"[^\n;]+\.cuh?", source, re.IGNORECASE):
        text, home, files = _as_typed(source), Path.cwd(), set()
        name = next(iter(_declarations(text)), "kernel") + ".cu"
        if "\0" in text:  # NVRTC would stop reading there
            raise CompileError(rf"{name} holds a null character. To keep \0 as it is, {RAW_STRING}")
    else:
        path = Path(source).resolve()
        text, home, files = read(path), path.parent, {path}
        name = _display_name(path, home)
    return with_headers(Source(name, text, files=frozenset(files)), home, ())


def with_headers(source: Source, home: Path | None, include_folders: Sequence[Path]) -> Source:
    """The same source, with the headers in its ``home`` or these ``-I`` folders among its own."""
    headers, files = dict(source.headers), set(source.files)

    def inline_includes(text: str, folder: Path | None) -> str:
        """Give each local header one name, however it is spelt, so that #pragma once holds."""
        for match in reversed([*_INCLUDE.finditer(without_comments(text))]):
            local = (folder, *folders) if folder and match[1] == '"' else ()
            candidates = ((base / match[2]).resolve() for base in (*local, *include_folders))
            if not folder and match[2] in headers:
                continue
            if header := next(filter(os.path.isfile, candidates), None):
                header_name = _display_name(header, home) if home else str(header)
                if header not in files:
                    files.add(header)
                    headers[header_name] = inline_includes(read(header), header.parent)
                if home or header not in source.files:
                    text = text[: match.start(2)] + header_name + text[match.end(2) :]
        return text

    text = inline_includes(source.text, home)
    headers.update({name: inline_includes(each, None) for name, each in source.headers})
    by_macro = any(_MACRO_INCLUDE.search(code_only(each)) for each in (text, *headers.values()))
    search_path = (home, *folders) if home and by_macro else source.search_path
    inlined = tuple(reversed(headers.items()))
    return Source(source.name, text, inlined, frozenset(files), source.macros, search_path)


def _display_name(path: Path, home: Path) -> str:
    base = next((folder for folder in folders if path.is_relative_to(folder)), home)
    if base in folders[:-1]:  # A reader's copy is named as they see it: kernels/sgemm/naive.cu.
        base = base.parent
    name = Path(os.path.relpath(path, base)).as_posix()
    # NVRTC would take a leading dash for an option, and the others cannot stand in its PTX.
    return re.sub(r'^-|["\\\ud800-\udfff]', "_", name)
