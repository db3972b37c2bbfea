"""The kernels of a cell, as Python objects."""

import functools
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

from kernelbook.compiler import definitions, source
from kernelbook.kernels.common.product import CUDA_TYPES
from kernelbook.runtime import Kernel, kernel

_runs = itertools.count()
#: What CUDA calls each dtype.
_TYPES = {dtype.name: name for dtype, name in CUDA_TYPES.items()} | {
    name: f"{name}_t" for name in ("uint8", "int16", "uint16", "uint32")
}


def _template_argument(given: object) -> str:
    word = str(int(given) if isinstance(given, bool) else getattr(given, "__name__", given))
    return _TYPES.get(word.removeprefix("torch."), word)


class Template:
    """A kernel template. ``copy["float", 4]`` compiles ``copy<float, 4>``."""

    def __init__(self, name: str, compile_named: Callable[[str], Kernel]) -> None:
        self._name, self._compile = name, functools.cache(compile_named)

    def __getitem__(self, arguments: object) -> Kernel:
        listed = arguments if isinstance(arguments, tuple) else (arguments,)
        return self._compile(f"{self._name}<{', '.join(map(_template_argument, listed))}>")

    def __call__(self, *_: object, **__: object) -> NoReturn:
        name = self._name.rpartition("::")[2]
        raise TypeError(f'{name} is a template. Give its arguments first, as in {name}["float", 4]')

    def __repr__(self) -> str:
        return f"<kernel template {self._name}>"


def define(
    namespace: dict[str, Any], text: str, defines: Mapping[str, object], options: Sequence[str]
) -> None:
    """Put each kernel under its own name. If the text does not compile, nothing changes."""
    if has_variables := source.load(text).has_variables():
        # The same text would get the module that is already loaded, with what it has stored.
        defines = {**defines, "KERNELBOOK_CELL_RUN": next(_runs)}
    compile_named = functools.partial(kernel, text, defines=defines, options=options)

    def attempt(name: str) -> Kernel | None:
        try:
            return compile_named(name)
        except source.CompileError as error:
            if f"has no kernel {name!r}" not in str(error):
                raise
        return None

    made: dict[str, Kernel | Template | None] = {}
    for name, declared in source.Source("", text).kernels().items():
        full_name = definitions.with_namespace(text, name)
        made[name] = attempt(full_name)
        if declared.is_template:
            made[name] = Template(full_name, compile_named)
            if has_variables:
                print(f"Each {name}[...] has its own copy of the cell's variables.")
    if not made:
        attempt("none")
        print("This cell has no kernel and no main. To include it, name it: %%cuda --file mine.cuh")
    for name, found in made.items():
        if found:
            namespace[name] = found
            continue
        print(f"{name} is overloaded or switched off, so it is not defined.", file=sys.stderr)
        if isinstance(namespace.get(name), Kernel | Template):
            del namespace[name]
    if names := [name for name in made if made[name]]:
        print(f"Defined {', '.join(names)}.")
