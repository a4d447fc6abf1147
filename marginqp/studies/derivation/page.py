"""The parts of a written derivation, and each as text, Markdown and LaTeX."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from marginqp.studies.derivation.algebra import CLASS, COLUMNS, Expr, Name
from marginqp.studies.derivation.arrangement import Chain
from marginqp.studies.derivation.notation import Latex, Text

#: Terms past about this many characters of plain text go on the next line.
_LINE = 104
#: Sentences are wrapped at this many.
_SENTENCE_WIDTH = 100
#: A space at which no line ends.
_UNBROKEN = "\N{NO-BREAK SPACE}"


@dataclass(frozen=True)
class Sentence:
    """Our own words, with mathematics in place of each {}."""

    words: str
    parts: tuple[Any, ...] = ()


def say(words: str, *parts: Any) -> Sentence:
    return Sentence(words, parts)


@dataclass(frozen=True)
class OrderedSum:
    """A sum that is written in this order, after `lead`."""

    terms: Sequence[Expr]
    lead: str = ""


@dataclass(frozen=True)
class Line:
    """A line of a display: words on the left, mathematics, and a remark on the right."""

    label: Sentence | None
    formula: OrderedSum | Chain
    remark: Sentence | None = None
    #: Whether to say that it holds in every row, where it runs over them.
    every_row: bool = True


Block = Sentence | list[Line]


@dataclass(frozen=True)
class Step:
    title: str
    blocks: Sequence[Block]


class Writer:
    """Plain text. With `kernel`, inner products of rows are written with K."""

    def __init__(self, kernel: bool) -> None:
        self.plain = Text(kernel)
        self.notation = self.plain

    def inline(self, part: Any) -> str:
        if isinstance(part, Sentence):
            return self.sentence(part)
        if isinstance(part, list):
            items = [self.inline(item) for item in part]
            return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
        return part if isinstance(part, str) else self.math(self._formula(part))

    def _formula(self, part: Any) -> str:
        # A variable that is spoken of, and not used, is the whole vector.
        return self.notation.name(part[0].name, "") if type(part) is tuple else self.notation.of(part)

    def math(self, formula: str) -> str:
        return formula.replace(" ", _UNBROKEN)

    def sentence(self, sentence: Sentence | None) -> str:
        return "" if sentence is None else sentence.words.format(*map(self.inline, sentence.parts))

    def pieces(self, formula: OrderedSum | Chain) -> list[str]:
        """The lines of a formula."""
        if isinstance(formula, Chain):
            return [self.notation.of(formula)]
        lines, length = [formula.lead], len(formula.lead)
        for place, term in enumerate(formula.terms):
            text, size = self.notation.of(term), len(self.plain.of(term)) + 3
            if place and length + size > _LINE:
                lines, length = [*lines, ""], 0
            signed = f"- {text[1:]}" if text.startswith("-") else f"+ {text}"
            lines[-1] = f"{lines[-1]} {signed if place else text}".strip()
            length += size
        return lines

    def remark(self, line: Line) -> Sentence | None:
        index = line.formula.over.replace(COLUMNS, "") if isinstance(line.formula, Chain) else ""
        if not (line.every_row and index):
            return line.remark
        rest = line.remark or say("")
        indices = [Name(axis, "data") for axis in sorted(index, key=lambda axis: axis == CLASS)]
        return say(("for all {}   " + rest.words).strip(), indices, *rest.parts)

    def display(self, lines: list[Line]) -> str:
        rows = []
        for line in lines:
            first, *others = self.pieces(line.formula)
            rows += [(self.sentence(line.label), first, self.sentence(self.remark(line)))]
            rows += [("", f"    {piece}", "") for piece in others]
        left = max(len(label) + 2 * bool(label) for label, _, _ in rows)
        middle = max((len(formula) for _, formula, remark in rows if remark), default=0)
        return "\n".join(f"    {a:<{left}}{b:<{middle}}   {c}".rstrip() for a, b, c in rows)

    def block(self, block: Block) -> str:
        if isinstance(block, Sentence):
            text = self.sentence(block)
            return textwrap.fill(text, _SENTENCE_WIDTH, break_long_words=False, break_on_hyphens=False)
        return self.display(block)

    def body(self, step: Step) -> str:
        return "\n".join(map(self.block, step.blocks)).replace(_UNBROKEN, " ")


class MarkdownWriter(Writer):
    def __init__(self, kernel: bool) -> None:
        super().__init__(kernel)
        self.notation = Latex(kernel)

    def math(self, formula: str) -> str:
        return f"${formula}$"

    def _words(self, sentence: Sentence | None) -> str:
        """A sentence inside mathematics."""
        pieces = self.sentence(sentence).split("$")
        return "".join(
            p if k % 2 else p and rf"\text{{{p}}}".replace("   ", r"}\quad\text{")
            for k, p in enumerate(pieces)
        )

    def aligned(self, lines: list[Line]) -> str:
        rows = []
        for line in lines:
            first, *others = self.pieces(line.formula)
            label, remark = self._words(line.label), self._words(self.remark(line))
            gap = r" \quad " if line.remark is None else " && "
            rows.append((label and rf"{label}\quad ") + f"& {first}" + (remark and gap + remark))
            rows += [rf"& \qquad {piece}" for piece in others]
        return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"

    def block(self, block: Block) -> str:
        return self.sentence(block) if isinstance(block, Sentence) else f"$$\n{self.aligned(block)}\n$$"

    def body(self, step: Step) -> str:
        return "\n\n".join(map(self.block, step.blocks))


class LatexWriter(MarkdownWriter):
    def block(self, block: Block) -> str:
        return self.sentence(block) if isinstance(block, Sentence) else f"\\[\n{self.aligned(block)}\n\\]"

    def body(self, step: Step) -> str:
        return "\n".join(map(self.block, step.blocks))
