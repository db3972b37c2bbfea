"""An index that knows which page teaches a word. ``static/search.js`` ranks a search by it.

Sphinx's own index says only that a page has a word, so the lesson on coalescing would tie with
the forty pages that mention it. This one weighs where a word stands, and how often.
"""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import snowballstemmer
from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

from extensions._site import shown_at, site

FILE = "_static/search_ranks.js"

#: The score of a target that is called exactly what was asked for.
DEFINITION, SUBJECT, KEYWORD, HEADING, SHORT_NAME = 1000, 400, 200, 12, 9
#: What a word adds by being in a subject or a title, in another keyword, and in a heading.
IN_TITLE, IN_KEYWORD, IN_HEADING = 14, 6, 5
#: A mention in prose counts 1. These are in italics, as a new term is, in code, and in a table.
STRESSED, IN_CODE, IN_TABLE = 3, 0.15, 0.5
#: Uses can add at most this, and the first chapter and the first lesson to discuss it get more.
USES, FIRST = 12, 4
#: Pages that teach nothing themselves, but repeat the words of those that do.
_LISTS = re.compile(r"(.*/)?index|exercises|reference/(glossary|api|contributing)")
_LEFT_OUT = {"no-search", "cards", "lesson-panel", "used-in", "kernel-heading"}
_COMMANDS = "reference/command_line"
_COMMAND_NAME = re.compile(r"kernelbook \w+|--\w[\w-]+|KERNELBOOK_\w+")
#: A heading that this many pages have, such as "Try this", is not where anything is taught.
_ROUTINE_PAGES, IN_ROUTINE = 10, 0.3
_NAME = re.compile(r"(?:%%)?\w+(?:(?:\.|::)\w+)*")
_LONGEST_PHRASE = 3

_stem = cache(snowballstemmer.stemmer("english").stemWord)


def key(text: str) -> str:
    """One spelling for ``FlashAttention`` and "flash attention". ``search.js`` has the same.

    ``__device__``, ``%%cuda`` and ``--task`` are marked, so as to differ from the plain words.
    "Quantisation" is "quantization".
    """
    plain = re.sub(r"(?<=...)is(?=ation|e[drs]?$|ing$)", "iz", re.sub(r"[\W_]", "", text.lower()))
    return "_" * text.startswith(("__", "%%", "--")) + _stem(plain)


@cache
def _parts(name: str) -> list[tuple[str, float]]:
    """``cg::this_grid`` is also found, for less, by ``this_grid`` and by ``grid``."""
    words = re.split(r"\.|::", name)
    runs = ("".join(words[:end]) for end in range(2, len(words)))
    shares = {key(piece): 0.3 for word in words for piece in word.split("_")}
    shares |= {key(each): 0.8 for each in (*words, *runs, name.lstrip("_%"))} | {key(name): 1.0}
    return [(each, share) for each, share in shares.items() if each.strip("_")]


def _keys(text: str, phrases: set[str]) -> Iterator[tuple[str, float]]:
    names = _NAME.findall(text)
    for position, name in enumerate(names):
        yield from _parts(name)
        for end in range(position + 2, min(position + _LONGEST_PHRASE, len(names)) + 1):
            joined = "".join(names[position:end]).lower()
            if joined[:5] in phrases and key(joined) in phrases:
                yield key(joined), 1.0


def _passages(node: nodes.Node, anchor: str = "") -> Iterator[tuple[str, str, float]]:
    """The anchor of its section, the text and the weight of each passage. A heading's is 0."""
    if not isinstance(node, nodes.Element) or _LEFT_OUT & set(node["classes"]):
        return
    if isinstance(node, nodes.Invisible | nodes.raw | nodes.system_message):
        return
    if isinstance(node, nodes.title) and isinstance(node.parent, nodes.section):
        yield anchor, node.astext(), 0
    elif isinstance(node, nodes.FixedTextElement):
        yield anchor, node.astext(), IN_CODE
    elif isinstance(node, nodes.TextElement):
        yield anchor, node.astext(), IN_TABLE if isinstance(node.parent, nodes.entry) else 1
        for stressed in node.findall(nodes.emphasis):
            yield anchor, stressed.astext(), STRESSED - 1
    else:
        if isinstance(node, nodes.section) and isinstance(node.parent, nodes.section):
            anchor = node["ids"][0]
        elif isinstance(node, addnodes.desc | nodes.definition_list_item):
            anchor = next(iter(node.next_node(nodes.TextElement)["ids"]), anchor)
        for child in node.children:
            yield from _passages(child, anchor)


@dataclass
class Index:
    #: Each target's page, title, anchor and description.
    targets: dict[tuple[str, str, str, str], int] = field(default_factory=dict)
    #: For each key, the scores of the targets that are called that, and of those that use it.
    names: dict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    words: dict[str, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))

    #: The anchors of the sections that many pages have.
    routine: set[str] = field(default_factory=set)

    def target(self, docname: str, title: str, anchor: str = "", description: str = "") -> int:
        return self.targets.setdefault((docname, title, anchor, description), len(self.targets))

    def call(self, target: int, names: Iterable[str], score: float) -> None:
        for each in filter(None, map(key, names)):
            self.names[each][target] = max(score, self.names[each].get(target, 0))

    def script(self) -> str:
        def flat(scores: dict[str, dict[int, float]]) -> dict[str, list[float]]:
            return {
                word: [number for pair in found.items() for number in (pair[0], round(pair[1], 1))]
                for word, found in scores.items()
            }

        data = {"targets": [*self.targets], "names": flat(self.names), "words": flat(self.words)}
        return f"const searchRanks = {json.dumps(data, separators=(',', ':'))};\n"


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=\.) ", " ".join(text.split()))[0].rstrip(".")


def _add_definitions(index: Index, docname: str, doctree: nodes.document) -> None:
    """The glossary's terms, in both languages, and the API's names."""
    for glossary in doctree.findall(addnodes.glossary):
        for entry in glossary.findall(nodes.definition_list_item):
            *terms, definition = (each for each in entry if isinstance(each, nodes.Element))
            names, paragraphs = [term.astext() for term in terms], definition.children
            title, about = f"Glossary: {', '.join(names)}", _first_sentence(paragraphs[-1].astext())
            target = index.target(docname, title, terms[0]["ids"][0], about)
            index.call(target, [*names, *paragraphs[0].astext().split("、")], DEFINITION)
    for signature in doctree.findall(addnodes.desc_signature):
        for full in signature["ids"]:
            name = full.removeprefix("kernelbook.")
            short = name.removeprefix("kernels.")
            content = signature.parent.next_node(addnodes.desc_content).next_node(nodes.paragraph)
            about = _first_sentence(content.astext()) if content else ""
            target = index.target(docname, f"kb.{name}" if short == name else short, full, about)
            index.call(target, [full, f"kb.{name}", *[short] * ("." in short)], DEFINITION)
            last = short.rpartition(".")[2]  # It may be a common word too, unless it is a compound.
            index.call(target, [last], SUBJECT if "_" in last else SHORT_NAME)


def _title(app: Sphinx, docname: str) -> str:
    title = app.env.titles[docname].astext()
    if shown := shown_at(docname):
        return f"{shown.lesson.subject}: {title}"
    chapter = re.match(r"course/(\d+)_", docname)
    return f"Chapter {int(chapter[1])}: {title}" if chapter else title


def _add_names(index: Index, docname: str, title: str, doctree: nodes.document) -> None:
    page, shown = index.target(docname, title), shown_at(docname)
    first, *sections = doctree.findall(nodes.section)
    subject = shown.lesson.subject if shown else first[0].astext()
    # "PTX and SASS" is about each of them, and "GEMM: multiplying matrices" has two names.
    called = [subject, *re.split(", | and |: ", subject.removeprefix("The "))]
    if shown:
        index.call(page, [*called, shown.lesson.id, shown.lesson.title], SUBJECT)
        keywords = shown.lesson.keywords
        index.call(page, [*keywords, *(each.lstrip("_") for each in keywords)], KEYWORD)
    else:
        index.call(page, called, SHORT_NAME if docname.endswith("index") else KEYWORD)
    routine = set() if docname == _COMMANDS else index.routine  # `exercise` is a command there.
    for section in (each for each in sections if each["ids"][0] not in routine):
        heading = section[0].astext()
        target = index.target(docname, f"{title} › {heading}", section["ids"][0])
        labels = (label.removeprefix("exercise-") for label in section["ids"])
        index.call(target, [re.sub(r"^[\d–]+\. ", "", heading), *labels], HEADING)
        if docname == _COMMANDS:
            index.call(target, _COMMAND_NAME.findall(section.astext()), KEYWORD)


def _add_words(index: Index, app: Sphinx, doctrees: dict[str, nodes.document]) -> None:
    # With their first letters, by which most runs of words are ruled out cheaply.
    phrases = {each for name in index.names for each in (name, name[:5])}
    sections = {(page, anchor): n for (page, _, anchor, _), n in index.targets.items()}
    discussed: set[tuple[str, str]] = set()
    for docname, doctree in doctrees.items():
        uses: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        placed: dict[str, float] = defaultdict(float)
        passages = [
            (anchor, text, (weight or 1) * IN_ROUTINE if anchor in index.routine else weight)
            for anchor, text, weight in _passages(doctree)
        ]
        shown = shown_at(docname)
        keywords = shown.lesson.keywords if shown else []
        places = [(text, IN_HEADING if at else IN_TITLE) for at, text, n in passages if not n]
        places += [(text, IN_KEYWORD if n else IN_TITLE) for n, text in enumerate(keywords)]
        for text, worth in places:
            for word, share in _keys(text, phrases):
                placed[word] = max(placed[word], worth * share)
        for anchor, text, weight in passages:
            for word, share in _keys(text, phrases):
                uses[word][anchor] += share * (weight or STRESSED)
        part, is_list = docname.partition("/")[0], _LISTS.fullmatch(docname)
        for word in {**uses, **placed}:
            count = sum(uses[word].values())
            score = placed[word] + USES * (1 - math.exp(-math.sqrt(count) / 3))
            if count >= 1 and part != "reference" and not is_list and (part, word) not in discussed:
                discussed.add((part, word))
                score += FIRST
            # A page that is about the word is read from its top, and any other from where it is.
            about = placed[word] > IN_KEYWORD or not count
            anchor = "" if about else max(uses[word], key=uses[word].__getitem__)
            target = sections.get((docname, anchor), sections[docname, ""])
            index.words[word][target] = max(0.1, score / 4 if is_list else score)


def write_index(app: Sphinx, exception: Exception | None) -> None:
    if exception:
        return
    order = {shown.docname: position for position, shown in enumerate(site().shown.values())}
    docnames = sorted(app.env.found_docs, key=lambda docname: (order.get(docname, -1), docname))
    doctrees = {docname: app.env.get_doctree(docname) for docname in docnames}
    doctrees = {name: tree for name, tree in doctrees.items() if tree.next_node(nodes.section)}
    sections = (each for tree in doctrees.values() for each in tree.findall(nodes.section))
    anchors = Counter(section["ids"][0] for section in sections)
    index = Index(routine={anchor for anchor, pages in anchors.items() if pages >= _ROUTINE_PAGES})
    for docname, doctree in doctrees.items():
        _add_names(index, docname, _title(app, docname), doctree)
        _add_definitions(index, docname, doctree)
    for name, module in app.env.domains.python_domain.modules.items():
        short = name.replace("kernelbook", "kb")
        index.call(index.target(module.docname, name, module.node_id), [name, short], DEFINITION)
    _add_words(index, app, doctrees)
    Path(app.outdir, FILE).write_text(index.script(), encoding="utf-8")


def load_index(app: Sphinx, docname: str, *_: Any) -> None:
    if docname == "search":
        app.add_js_file(Path(FILE).name)


def setup(app: Sphinx) -> None:
    app.connect("html-page-context", load_index)
    app.connect("build-finished", write_index)
