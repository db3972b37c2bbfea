"""Writes a notebook beside each lesson and chapter, from its page with every link resolved."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import nbformat
from docutils import nodes
from myst_nb.core.read import read_myst_markdown_notebook
from nbformat import v4
from sphinx import addnodes
from sphinx.application import Sphinx

from extensions._markdown import Markdown, has_class
from extensions._markup import line, span
from extensions._site import site
from extensions.kernel_listing import Part
from extensions.staging import write_if_changed

_INSTALL = """\
import importlib.util
import {module}

SOURCE = "{source}"  # Or a wheel's address.
if not getattr(importlib.util.find_spec("kernelbook"), "origin", None):
    extras = {extras}
    %pip install --quiet "kernelbook[{{extras}}] @ {{SOURCE}}"
    importlib.invalidate_caches()

"""
_FOR_A_CHAPTER = """\
os.environ["KERNELBOOK_BACKEND"] = "sim"  # The course runs on the simulator, as on its pages.
%load_ext kernelbook"""
# Readers keep their notebooks, so this import must go on working.
_FOR_A_LESSON = """\
%load_ext kernelbook
from kernelbook.cli.notebook import prepare

__file__ = prepare({!r})  # Checks this machine, and says how to mend what is wrong."""
_ABOUT = "This is [a page of kernelbook]({}), and its links lead there."
_ABOUT_FILES = (
    " A cell that begins with `%%cuda --file` holds one of the book's files. Edit it and run it,"
    " and the cells that use the file run your version, with no need for `kernelbook copy`."
)


class Piece(NamedTuple):
    kind: str
    text: str
    metadata: dict[str, Any] = {}


def _code(text: str, folded: bool = False, tags: Sequence[str] = ()) -> Piece:
    metadata: dict[str, Any] = {"jupyter": {"source_hidden": True}} if folded else {}
    return Piece("code", text, metadata | ({"tags": [*tags]} if tags else {}))


def _editable(doctree: nodes.document) -> set[nodes.Node]:
    """The listings that become cells. If two shared a line, one would undo the other's edit."""
    chosen: dict[nodes.Node, Part] = {}
    listings = [each for each in doctree.findall(nodes.literal_block) if "part" in each]
    for listing in sorted(listings, key=lambda each: each["part"].first - each["part"].end):
        new = listing["part"]
        others = (old for old in chosen.values() if old.file == new.file)
        if all(old.end <= new.first or new.end <= old.first for old in others):
            chosen[listing] = new
    return set(chosen)


def _pieces(doctree: nodes.document, markdown: Markdown, cells: Sequence[Any]) -> Iterator[Piece]:
    """``cells`` are a chapter's own, since its page leaves out the code that only draws."""
    editable = _editable(doctree)

    def walk(node: Any) -> Iterator[Piece]:
        if node in editable:
            part = node["part"]
            function = f" --function {part.function}" if part.function else ""
            yield _code(f"%%cuda --file {part.file}{function}\n{node.astext()}", part.folded)
        elif has_class(node, "lesson-code"):
            yield _code(node.astext().rstrip())
        elif has_class(node, "cell") and "cell_index" in node:
            cell = cells[node["cell_index"]]
            tags = set(cell.metadata.get("tags", ()))
            folded = bool(tags & {"remove-input", "hide-input"})
            yield _code(cell.source, folded, [*tags & {"raises-exception"}])
        elif isinstance(node, nodes.document | nodes.section) or has_class(node, "kernel"):
            for child, following in zip(node.children, [*node.children[1:], None], strict=True):
                if following not in editable:  # A cell's first line takes the place of a heading.
                    yield from walk(child)
        elif text := markdown(node):
            yield Piece("markdown", text)

    return walk(doctree)


def _first_cell(lesson_id: str | None, code: str, source: str) -> str:
    more = ",nvcc" * bool(re.search(r"\bkb\.program|\.programs\b", code))
    if lesson_id is None:
        return _INSTALL.format(module="os", source=source, extras=f'"cpu{more}"') + _FOR_A_CHAPTER
    extras = f'"cu12{more}" if shutil.which("nvidia-smi") else "cpu{more}"'
    install = _INSTALL.format(module="shutil", source=source, extras=extras)
    return install + _FOR_A_LESSON.format(lesson_id)


def _notebook(pieces: list[Piece], url: str, lesson_id: str | None, source: str) -> Any:
    code = "\n".join(piece.text for piece in pieces if piece.kind == "code")
    about = _ABOUT.format(url) + _ABOUT_FILES * ("%%cuda --file" in code)
    pieces = [_code(_first_cell(lesson_id, code, source)), Piece("markdown", about), *pieces]
    cells = []
    for kind, group in itertools.groupby(pieces, lambda piece: piece.kind):
        if kind == "markdown":
            cells.append(v4.new_markdown_cell("\n\n".join(piece.text for piece in group)))
        else:
            cells += [v4.new_code_cell(piece.text, metadata=piece.metadata) for piece in group]
    for number, cell in enumerate(cells):  # nbformat's own ids would change at every build.
        cell.id = f"cell-{number}"
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    return v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})


def write_notebook(app: Sphinx, doctree: nodes.document, docname: str) -> None:
    lesson_id = next((id for id, shown in site().shown.items() if shown.docname == docname), None)
    if lesson_id:
        cells = []
    elif Path(docname).match("course/[0-9][0-9]_*"):
        cells = read_myst_markdown_notebook(app.env.doc2path(docname).read_text("utf-8")).cells
    else:
        return
    url = f"{app.config.notebook_site.rstrip('/')}/{docname}.html"
    pieces = [*_pieces(doctree, Markdown(url, Path(app.srcdir)), cells)]
    made = _notebook(pieces, url, lesson_id, app.config.notebook_source)
    path = Path(app.outdir, f"{docname}.ipynb")
    write_if_changed(path, nbformat.writes(made, split_lines=False).encode())
    _offer(doctree, path.name, in_panel=bool(lesson_id))


def _offer(doctree: nodes.document, file: str, in_panel: bool) -> None:
    link = addnodes.download_reference(
        "", "", span("", "Notebook"), refuri=file, classes=["button"]
    )
    if in_panel:
        next(doctree.findall(lambda node: has_class(node, "downloads"))).append(link)
    elif title := doctree.next_node(nodes.title):
        title.parent.insert(title.parent.index(title) + 1, line("downloads no-search", link))


def setup(app: Sphinx) -> None:
    # By default a notebook belongs with this clone, and with the site that `make serve` shows.
    site_url = os.environ.get("KERNELBOOK_SITE_URL") or "http://127.0.0.1:8000"
    source = os.environ.get("KERNELBOOK_SOURCE_URL") or Path(app.confdir).parent.as_uri()
    app.add_config_value("notebook_site", site_url, "html")
    app.add_config_value("notebook_source", source, "html")
    app.connect("doctree-resolved", write_notebook)
