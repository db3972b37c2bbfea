"""Links the API reference back to the lessons, and documents the kernel families."""

import importlib
import inspect
import textwrap
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx

from extensions import _gallery
from extensions._markup import BookDirective, box, folded, line, page_link
from extensions._site import look_up, site
from kernelbook import kernels
from kernelbook.kernels.family import names

_UNFOLDED = 4


class UsedIn(BookDirective):
    """The lessons whose code uses a name, or anything inside it, as sphinx-gallery found them."""

    required_arguments = 1

    def build(self) -> list[nodes.Node]:
        self.env.note_dependency(Path(self.env.srcdir, _gallery.USES))
        scripts = _gallery.users(Path(self.env.srcdir), self.arguments[0])
        parts: list[str | nodes.Node] = []
        for lesson in site().lessons:
            if (lesson.topic, lesson.path.name) in scripts:
                parts += [", ", page_link(look_up(self, lesson.id).docname, lesson.id)]
        if len(scripts) > _UNFOLDED:
            return [
                box("used-in", *folded(f"Used in {len(scripts)} lessons", line("", *parts[1:])))
            ]
        return [line("used-in", "Used in ", *parts[1:], ".")] if parts else []


def add_uses(app: Sphinx, what: str, name: str, obj: Any, options: Any, lines: list[str]) -> None:
    if what in ("function", "class", "exception"):
        lines += ["", f".. used-in:: {name}", ""]


class KernelFamilies(BookDirective):
    """A section for each package of ``kernelbook.kernels``: its docstring, steps and functions."""

    def build(self) -> list[nodes.Node]:
        text = []
        for name in names():
            family = importlib.import_module(f"{kernels.__name__}.{name}")
            self.env.note_dependency(str(family.__file__))
            summary, _, terms = inspect.cleandoc(family.__doc__ or "").partition("\n\n")
            steps = ", ".join(f"``{step}``" for step in family.STEPS)
            text += [
                f"{name}\n{'-' * len(name)}",
                f".. py:module:: {family.__name__}",
                summary,
                # A search for a topic should find its lesson, and not these details.
                f".. container:: no-search\n\n{textwrap.indent(terms, '   ')}" * bool(terms),
                f"``STEPS``: {steps}.",
                f".. used-in:: {family.__name__}",
                ".. autofunction:: best",
            ]
            for extra in getattr(family, "__all__", ()):
                if extra != "best" and inspect.isfunction(getattr(family, extra)):
                    text.append(f".. autofunction:: {extra}")
        self.env.note_dependency(Path(kernels.__path__[0]))
        return self.parse_text_to_nodes("\n\n".join(text), allow_section_headings=True)


def setup(app: Sphinx) -> None:
    app.connect("autodoc-process-docstring", add_uses, priority=600)
