"""`derive`: the dual of a formulation, step by step."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from marginqp.core.errors import InputError
from marginqp.core.files import write_atomically
from marginqp.core.tables import Table, Tabular, encodable, printable
from marginqp.core.user_code import blamed_on
from marginqp.data.dataset import Dataset
from marginqp.declare.formulation import Family, Formulation, as_formulation
from marginqp.studies.derivation import cases
from marginqp.studies.derivation.abbreviation import abbreviated
from marginqp.studies.derivation.algebra import Underivable
from marginqp.studies.derivation.branches import Branch, whole_source
from marginqp.studies.derivation.check import Checked
from marginqp.studies.derivation.page import LatexWriter, MarkdownWriter, Step, Writer
from marginqp.studies.derivation.source import compiled
from marginqp.studies.derivation.steps import steps

_DOCUMENT = r"""\documentclass{article}
\usepackage[margin=22mm]{geometry}
\usepackage{amsmath}
\begin{document}
%s\end{document}
"""


def derive(
    family: Family | Formulation,
    *,
    weights: bool = True,
    data: Dataset | None = None,
    maker: Callable[[np.random.Generator], Dataset] | None = None,
) -> "Derivation":
    """Derive the dual of a primal, or the primal of a dual, step by step and in symbols.

    Use it to check a derivation of your own, or to get the dual of a new formulation. Before the result is
    returned, both problems are solved on small data sets, and their optima must agree.

    Parameters
    ----------
    family
        What to derive, such as `soft_margin`. Where the declaration has branches, a formulation such as
        `hinge(lam=1)` or `soft_margin(intercept=False)` chooses the one that is shown. Its numbers stay
        symbols.
    weights
        Whether to show the weight of each row. With False, every row counts once, as in a textbook.
    data
        Needed only if some side data is a matrix, since it is taken to be one number for each row. Only the
        shapes and the signs of its arrays are used.
    maker
        In place of `data`: a function from a NumPy random generator to a `Dataset`, as for `verify`.

    Returns
    -------
    Derivation

    Raises
    ------
    InputError
        If the declaration cannot be put in symbols. The message names the expression at fault. `dualize`
        still gives its dual in numbers.
    """
    examples = [] if data is None else [data]
    if maker is not None:
        with blamed_on(maker, "The maker of instances"):
            examples.append(maker(np.random.default_rng(0)))
    if not all(isinstance(example, Dataset) for example in examples):
        raise InputError("data must be a Dataset, and maker must return one. Use mq.Dataset or mq.read.")
    given = family if isinstance(family, Family) else as_formulation(family)
    try:
        traced = cases.traced_as_far_as_possible(given, getattr(given, "intercept", True), examples)
        return Derivation(cases.family_of(given), Branch.of(cases.family_of(given), traced, weights), weights)
    except Underivable as error:
        raise _refusal(given.name, error) from None


def _refusal(name: str, error: Underivable) -> InputError:
    return InputError(
        f"{name} cannot be derived in symbols: {error}. For the dual on one data set, in numbers, use "
        f"mq.dualize({name}().problem(data))."
    )


@dataclass(frozen=True, repr=False)
class Derivation(Tabular):
    """The steps from a problem to its dual, as `derive` returns them. Print it, or show it in a notebook.

    There are six: the problem, its Lagrangian, stationarity, the dual, the KKT conditions and the classifier.

    Attributes
    ----------
    family
        The `Family` that was derived.
    weights
        Whether the rows' weights are shown.
    """

    family: Family
    # The branch of the declaration that is shown.
    branch: Branch
    weights: bool

    @property
    def checked(self) -> Checked:
        """The test on numbers. Its `instances` counts the data sets, and `gap` is how far optima differed."""
        return self.branch.checked

    @cached_property
    def dual(self) -> Family:
        """The derived problem, as a `Family` with the same parameters. Solve it, or give it to `verify`."""
        return compiled(self.source, self.branch.name, self.branch.traced.functions)

    @cached_property
    def source(self) -> str:
        """The Python code of `dual`. Every branch of the declaration is derived and checked for it."""
        try:
            return whole_source(self.family, self.branch, self.weights)
        except Underivable as error:
            raise _refusal(self.family.name, error) from None

    @cached_property
    def steps(self) -> list[Step]:
        """The six steps, each with its `title`."""
        return abbreviated(steps(self.branch.traced, self.branch.duality), self.branch.duality)

    @property
    def notes(self) -> list[str]:
        """Sentences on how the derivation was checked, and on any doubt that is left."""
        count, digits = self.checked.instances, int(-math.log10(max(self.checked.gap, 1e-16)))
        sets = f"{count} data set{'s' * (count > 1)}"
        notes = [f"Checked with Clarabel on {sets}: the two optima agree to {digits} digits."]
        if doubts := self.branch.traced.doubts:
            notes.append(
                f"It may hold only near the parameters given, and for data like the test data: {doubts[0]}."
            )
        return notes

    def _sections(self, kind: type[Writer]) -> list[tuple[str, str]]:
        writer = kind(self.branch.traced.takes_kernel)
        return [(f"{number}. {step.title}", writer.body(step)) for number, step in enumerate(self.steps, 1)]

    def tables(self) -> list[Table]:
        sections = [
            Table(title, (), (), [body + "\n" * ("\n" not in body)]) for title, body in self._sections(Writer)
        ]
        return [*sections, Table("", (), (), self.notes)]

    def __str__(self) -> str:
        sections = [f"{title}\n{body}" for title, body in self._sections(Writer)]
        return encodable(printable("\n\n".join([*sections, "\n".join(self.notes)])))

    __repr__ = __str__

    def to_markdown(self) -> str:
        """The steps as Markdown, with the mathematics between dollar signs."""
        sections = [f"### {title}\n\n{body}" for title, body in self._sections(MarkdownWriter)]
        return (
            "\n\n".join([*sections, *(note.replace("_", r"\_").replace("<", "&lt;") for note in self.notes)])
            + "\n"
        )

    def to_latex(self, document: bool = False) -> str:
        """The steps as LaTeX that needs amsmath. With `document=True`, a whole file to compile."""
        sections = [f"\\subsection*{{{title}}}\n{body}\n" for title, body in self._sections(LatexWriter)]
        text = "\n".join(sections) + "".join(f"% {note}\n" for note in self.notes)
        return _DOCUMENT % text if document else text

    def _repr_markdown_(self) -> str:
        return self.to_markdown()

    def _repr_html_(self) -> None:  # type: ignore[override]
        """A notebook would prefer HTML to the Markdown, whose mathematics it typesets."""

    def to_dict(self) -> dict[str, Any]:
        """The steps as text and as LaTeX, with `source`, `checked` and `notes`, in a form that JSON takes."""
        pairs = zip(self.steps, self._sections(Writer), self._sections(LatexWriter), strict=True)
        return {
            "formulation": self.family.name,
            "derived": "primal" if self.branch.duality.given.is_dual else "dual",
            "steps": [
                {"title": step.title, "text": text[1], "latex": latex[1]} for step, text, latex in pairs
            ],
            "source": self.source,
            "checked": vars(self.checked),
            "notes": self.notes,
        }

    def save(self, path: str | PathLike[str]) -> None:
        """Write a file, by its ending: the steps as .tex, .md, .txt or .json, or `source` as .py."""
        writers = {
            ".tex": lambda: self.to_latex(document=True),
            ".md": self.to_markdown,
            ".txt": lambda: f"{self}\n",
            ".json": lambda: json.dumps(self.to_dict()),
            ".py": lambda: self.source,
        }
        if (suffix := Path(path).suffix.lower()) not in writers:
            raise InputError(
                f"Cannot save a derivation as {path}. End the name with one of {', '.join(writers)}."
            )
        if Path(path).resolve() == Path(self.family.declare.__code__.co_filename).resolve():
            raise InputError(
                f"{path} declares {self.family.name}, and would be overwritten. Name another file."
            )
        text = writers[suffix]()
        with write_atomically(path) as scratch:
            scratch.write_text(text, encoding="utf-8")
