"""One compiler for both back ends: NVRTC makes a cubin for a GPU, and PTX for the simulator."""

import contextlib
import functools
import math
import os
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelbook.compiler import compile_advice, compile_cache, environment, header_shims, signature
from kernelbook.compiler.definitions import with_namespace
from kernelbook.compiler.source import FALSE_BACKSLASH, CompileError, Source, with_headers
from kernelbook.sim import Unsupported

#: Every .cu and .cuh compiled by this process. The lesson runner learns from it what a run used.
files_used: set[Path] = set()

# No -ftz, which CuPy would force: subnormal numbers behave as they do under nvcc.
_FLAGS = (
    "-std=c++17",
    "-lineinfo",
    "-default-device",
    "--pre-include=kernelbook_prelude.cuh",
    "--diag-suppress=47",  # libcu++ defines some of the prelude's macros again
)
_INCLUDE_FOLDER = re.compile(r"^(?:-I|--include-path)[= ]?\n?(.+)", re.MULTILINE)
_ERROR = re.compile(r"^(.+)\(\d+\): (?:catastrophic )?error", re.MULTILINE)
#: NVRTC stops at a missing header, so each one costs a compilation.
MAX_MISSING_HEADERS = 16


@dataclass(frozen=True)
class Compiled:
    """The result of one compilation."""

    source: Source
    ptx: str
    #: None for a ``compute_`` target, which stops at PTX.
    cubin: Path | None
    #: The mangled name of each kernel, and of each kernel's signature probe.
    lowered: dict[str, str]
    #: Warnings, and ptxas's report of registers and spills.
    log: str
    #: The digest of each file that the compiler read by itself, or would have read if it existed.
    depends_on: dict[str, str | None]

    def parameters(self, name: str) -> tuple[signature.Parameter, ...]:
        declared = self.source.kernels().get(name.partition("<")[0].rpartition("::")[2])
        names = declared.parameter_names if declared else ()
        return signature.parameters(self.lowered[signature.probe_expression(name)], names)

    def most_threads(self, name: str) -> int | None:
        """The block size that the kernel's ``__launch_bounds__`` states, if it has any."""
        entry = re.escape(self.lowered[name])
        bounds = re.search(rf"\.entry {entry}\([^{{]*\.maxntid ([\d, ]+)", self.ptx)
        return math.prod(map(int, bounds[1].split(","))) if bounds else None


_in_memory: dict[tuple[object, ...], Compiled] = {}


def gpu_target(arch: int) -> str:
    """Hopper's own instructions, such as ``wgmma``, exist only in sm_90a."""
    return "sm_90a" if arch == 90 else f"sm_{arch}"


def ptx_target(arch: int) -> str:
    """The same architecture, compiled only as far as the PTX that the simulator runs."""
    return gpu_target(arch).replace("sm_", "compute_")


def compile_source(
    source: Source, names: tuple[str, ...], target: str, options: tuple[str, ...] = ()
) -> Compiled:
    """Compile the named kernels for a target such as ``sm_90a`` or ``compute_80``."""
    key = source, names, target, options
    if key not in _in_memory or not compile_cache.is_current(_in_memory[key].depends_on):
        _in_memory[key] = _compile(*key)
    return _in_memory[key]


def _compile(
    source: Source, names: tuple[str, ...], target: str, options: tuple[str, ...]
) -> Compiled:
    version = environment.nvrtc_version()
    if version is None:
        raise environment.Unmet(str(environment.nvrtc_finding()))
    files_used.update(source.files)
    flags = [f"--gpu-architecture={target}", *_FLAGS, *options]
    flags += [f"-I{folder}" for folder in source.search_path]
    flags += ["--ptxas-options=-v"] * target.startswith("sm_")
    # NVRTC's own cache drops the log, and has returned a cubin made with other options.
    flags += ["--no-cache"] * (version >= (12, 9))
    expressions = [*names, *map(signature.probe_expression, names)]
    key = [version, source.name, source.text, _headers(source), flags, expressions]
    outputs = compile_cache.fetch(digest := compile_cache.digest(key))
    if outputs is None:
        try:
            made = _run_nvrtc(source, target, flags, expressions)
        except CompileError as error:
            if is_about_names(str(error)):
                raise
            made = _without_host_code(source, target, flags, expressions, error)
        outputs = compile_cache.store(digest, *made)
    compiled = Compiled(source, **outputs)
    for warning in compile_advice.serious_warnings(compiled.log, source.texts):
        _warn_once(source, warning)
    return compiled


def _headers(source: Source) -> dict[str, str]:
    prelude = Path(__file__).with_name("prelude.cuh").read_text() + signature.PROBE
    prelude += header_shims.std_namespace(source)
    # Not -D, which would reach NVRTC's own headers too: there a macro named T breaks everything.
    prelude += "".join(f"\n#define {macro} {value}" for macro, value in source.macros)
    return header_shims.headers(source) | {"kernelbook_prelude.cuh": prelude} | dict(source.headers)


def is_about_names(log: str) -> bool:
    """Whether the source is sound, and only a kernel or variable that was asked for is not."""
    return set(_ERROR.findall(log)) == {"__nv_name_map"}


def _without_host_code(
    source: Source, target: str, flags: list[str], expressions: list[str], error: CompileError
) -> tuple[dict[str, Any], bytes]:
    """Try again with the device code alone. A source that compiles whole never comes here."""
    try:
        from kernelbook.compiler.host_code import analysed
    except ModuleNotFoundError as missing_package:  # The first error may be all that is wrong.
        raise error from missing_package
    folders, own_files = _include_folders(flags), source.files
    wanted = [*expressions, *(body for _, body in source.macros)]
    wanted += [flag for flag in flags if "-D" in flag or "--define" in flag]
    missing: dict[str, str] = {}
    for _ in range(MAX_MISSING_HEADERS):
        try:
            program, adopted = analysed(source), source.files - own_files
        except TimeoutError:
            raise error from None
        # A header that is left out must count again if it appears in one of these.
        places = [*folders, *(file.parent for file in adopted)]
        included = source.includes() - source.texts.keys()
        watched = {name: [place / name for place in places] for name in included}
        host = {name for name in included if header_shims.FOR_THE_HOST.fullmatch(name)}
        host = {name for name in host if not any(map(_is_own_file, watched[name]))}
        try:
            device_code = program.device_code(wanted, host | missing.keys())
            outputs, cubin = _run_nvrtc(device_code, target, flags, expressions)
        except CompileError as failure:
            log = str(failure)
        else:
            paths = adopted.union(*watched.values())
            outputs["depends_on"] |= {str(path): compile_cache.file_digest(path) for path in paths}
            outputs["log"] = "\n".join([*missing.values(), outputs["log"]])
            return outputs, cubin
        blamed = set(_ERROR.findall(log)) - source.texts.keys()
        absent = compile_advice.MISSING_HEADER.search(log)
        # Headers in -I folders are touched only if they fail, as most are large libraries.
        if not adopted and any(_is_own_file(Path(file)) for file in blamed):
            source = with_headers(source, None, folders)
            if source.files == own_files:
                break
        # With a switch in the source, doing without a header could change a kernel silently.
        elif absent and absent["name"] in included - missing.keys() and not program.has_switches():
            missing[absent["name"]] = compile_advice.as_left_out(absent)
        else:
            break
    notes = compile_advice.calls_to_host(log, program.host_names())
    raise CompileError("\n".join([*missing.values(), log, *notes])) from None


@functools.cache
def _warn_once(source: Source, warning: str) -> None:
    """A source may be compiled for several kernels and targets, which all give the same warning."""
    print(warning, file=sys.stderr)


@functools.lru_cache(maxsize=16)
def _nameable(
    source: Source, kernels: tuple[str, ...], target: str, options: tuple[str, ...]
) -> tuple[str, ...]:
    """Those that are neither overloaded nor switched off, with their namespaces."""
    names = []
    for each in kernels:
        name = with_namespace("\n".join(source.texts.values()), each)
        with contextlib.suppress(CompileError):
            compile_source(source, (name,), target, options)
            names.append(name)
    return tuple(names)


def compile_kernel(source: Source, name: str, target: str, options: tuple[str, ...]) -> Compiled:
    """Compile a kernel with the others in its file, so that they share one module's variables."""
    declared = source.kernels()
    plain = tuple(each for each in declared if not declared[each].is_template)
    if name in plain and len(plain) > 1:
        try:
            return compile_source(source, plain, target, options)
        except CompileError:
            pass  # A neighbour may be overloaded or switched off; a real error comes again below.
    try:
        alone = compile_source(source, (name,), target, options)
        if len(plain) > 1 and name.rpartition("::")[2] in plain and source.has_variables():
            names = _nameable(source, plain, target, options)
            return compile_source(source, names, target, options) if name in names else alone
        return alone
    except CompileError as error:
        log = str(error)
    if not is_about_names(log):
        raise CompileError(compile_advice.explained(log))
    message = f"{source.name} has no kernel {name!r}. It declares: {', '.join(declared) or 'none'}."
    if name in plain:
        message += " Give its namespace too, as in 'mine::copy'. Overloads need different names."
    elif len(plain) < len(declared):
        message += " Name a template with its arguments, as in 'copy<float>'."
    raise CompileError(message)


def variable(
    source: Source, name: str, target: str, options: tuple[str, ...]
) -> tuple[str, signature.Parameter]:
    """The mangled name of a ``__constant__`` or ``__device__`` variable, and its elements' type."""
    pointer, target = f"&{name}", target.replace("sm", "compute")
    try:
        lowered = compile_source(source, (pointer,), target, options).lowered
    except CompileError:
        raise ValueError(
            f"the source has no __constant__ or __device__ variable {name!r}"
        ) from None
    probe = lowered[signature.probe_expression(name)]
    return lowered[pointer], signature.parameters(probe, (name,))[0]


def _include_folders(flags: list[str]) -> list[Path]:
    return [*map(Path, _INCLUDE_FOLDER.findall("\n".join(flags)))]


def _is_own_file(path: Path) -> bool:
    return path.is_file() and not any(map(path.is_relative_to, environment.header_folders()))


def _dependencies(opened: set[str], flags: list[str]) -> dict[str, str | None]:
    """The reader's headers among these files, and each place where a new file would hide one."""
    toolkit, folders = environment.header_folders(), _include_folders(flags)
    files = {path for path in map(Path, opened) if path.is_file()}
    own = {*filter(_is_own_file, files)}
    for path in own:
        text = path.read_text(encoding="utf-8", errors="replace")
        if "\ufffd" in text and (found := FALSE_BACKSLASH.search(text)):
            line = text.count("\n", 0, found.start()) + 1
            raise CompileError(
                f"{path}({line}): error: this line hides the next, as its last byte is read as a "
                "backslash. Save the file as UTF-8."
            )
    searched = (*folders, *toolkit)
    names = {
        path.relative_to(each) for path in files for each in searched if path.is_relative_to(each)
    }
    watched = own | {folder / name for folder in folders for name in names}
    return {str(path): compile_cache.file_digest(path) for path in sorted(watched)}


def _run_nvrtc(
    source: Source, target: str, flags: list[str], expressions: list[str]
) -> tuple[dict[str, Any], bytes]:
    from cuda.bindings import nvrtc

    headers = _headers(source)
    text, *texts = map(str.encode, (source.text, *headers.values()))
    name, *names = map(str.encode, (source.name, *headers))
    _, program = nvrtc.nvrtcCreateProgram(text, name, len(headers), texts, names)

    def fetch(what: str) -> bytes:
        _, length = getattr(nvrtc, f"nvrtcGet{what}Size")(program)
        buffer = bytearray(length)
        if length:
            getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return bytes(buffer)

    try:
        for expression in expressions:
            nvrtc.nvrtcAddNameExpression(program, expression.encode())
        with tempfile.TemporaryDirectory() as folder:
            # NVRTC has no -M, but with -H its front end lists every header that it opens.
            listing = Path(folder, "headers")
            listing.touch()
            more = [f"-I{each}" for each in environment.header_folders()]
            more += ["-Xcudafe=-H", f"-Xcudafe=--error_output={listing}"]
            arguments = [os.fsencode(flag) for flag in flags + more]
            (status,) = nvrtc.nvrtcCompileProgram(program, len(arguments), arguments)
            opened = set(map(str.lstrip, os.fsdecode(listing.read_bytes()).splitlines()))
        arch = int(re.sub(r"\D", "", target) or 0)
        if need := source.needs(arch, among=opened):
            raise Unsupported(f"{source.name} includes a header that needs {need}, not sm_{arch}")
        depends_on = _dependencies(opened - headers.keys(), flags)
        log = fetch("ProgramLog").decode(errors="replace").rstrip("\0\n")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise CompileError(log or status.name)
        lowered = {
            expression: nvrtc.nvrtcGetLoweredName(program, expression.encode())[1].decode()
            for expression in expressions
        }
        # NVRTC puts the working folder before the names that it was given.
        ptx = fetch("PTX").decode().rstrip("\0").replace(f'"{Path.cwd() / "_"}'[:-1], '"')
        outputs = {"ptx": ptx, "lowered": lowered, "log": log, "depends_on": depends_on}
        return outputs, fetch("CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(program)
