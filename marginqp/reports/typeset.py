"""Tables as Markdown and as LaTeX. Whatever is not marked as mathematics is text, and stays text."""

import html
import re
from typing import Any

from marginqp.core.tables import Table, cell_text

_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\ensuremath{\sim}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break it would open an optional argument
    "*": "{*}",
    "`": r"\`{}",
    '"': r"\texttt{\char34}",
}


class NumberText(str):
    """A number that we wrote ourselves, such as -3/4, 1/sqrt(8) or ~1.5e-7."""


class ReportSentence(str):
    """Words that we wrote ourselves, with such numbers, lists of them and equations for w and b in them."""


class Typeset(str):
    """Plain text, with the LaTeX that says the same."""

    latex: str

    @classmethod
    def of(cls, text: str, latex: str) -> "Typeset":
        both = cls(text)
        both.latex = latex
        return both


_GREEK = ("beta", "gamma", "delta", "epsilon", "eta", "theta", "lambda", "mu", "nu", "xi", "rho", "tau")
_NUMBER = r"~?-?(?:inf\b|(?:\d+/)?sqrt\([\d/]+\)|\d+(?:/\d+|\.\d+)?(?:e[+-]?\d+)?)"
_MATHEMATICS = rf"((?:\b[wb] [=~] )?(?:[(\[]{_NUMBER}(?:, {_NUMBER})*[)\]]|(?<![\w,]){_NUMBER}(?![\w]|,\d)))"


def named(name: str, value: str) -> Typeset:
    """name = value, where the name is the user's and the value is a `NumberText`."""
    symbol = f"$\\{name}$" if name in _GREEK else _latex_cell(name)
    sign, value = ("~", value[1:]) if value[0] == "~" else ("=", value)
    return Typeset.of(f"{name} {sign} {value}", f"{symbol} ${_mathematics(f'{{}} {sign} {value}')}$")


def markdown(table: Table) -> str:
    def line(cells: Any) -> str:
        return "| " + " | ".join(map(_markdown_cell, cells)) + " |"

    grid = [line(table.columns), "|" + "---|" * len(table.columns), *map(line, table.rows)]
    parts = [f"**{_markdown_cell(table.title)}**", "\n".join(grid), *map(_markdown_cell, table.notes)]
    return "\n\n".join(parts) + "\n"


def latex(table: Table, environment: str = "tabular") -> str:
    def line(cells: Any) -> str:
        return " & ".join(map(_latex_cell, cells)) + r" \\"

    head = [line(table.columns), r"\hline"]
    if environment == "longtable":  # a heading that is an ordinary row lines up after one run of LaTeX
        head = [r"\endfirsthead", *head, r"\endhead", *head]
    grid = [r"{\renewcommand{\arraystretch}{1.5}", rf"\begin{{{environment}}}{{{'r' * len(table.columns)}}}"]
    grid += [*head, *map(line, table.rows), rf"\end{{{environment}}}}}"]
    parts = [rf"\textbf{{{_latex_cell(table.title)}}}", "\n".join(grid), *map(_latex_cell, table.notes)]
    return "\n\n".join(parts) + "\n"


def latex_document(table: Table) -> str:
    return (
        "\\documentclass{article}\n\\usepackage[landscape,margin=15mm]{geometry}\n\\usepackage{longtable}\n"
        f"\\setlength{{\\parindent}}{{0pt}}\\setlength{{\\parskip}}{{4pt}}\\setlength{{\\LTleft}}{{0pt}}\n"
        f"\\begin{{document}}\n\\small\\setcounter{{LTchunksize}}{{250}}\n{latex(table, 'longtable')}"
        "\\end{document}\n"
    )


def _one_line(cell: Any) -> str:
    return cell_text(cell).replace("\n", "\\n")


def _markdown_cell(cell: Any) -> str:
    text = html.escape(_one_line(cell), quote=False)
    text = re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", text)
    # Entities keep an address from turning into a link.
    return re.sub(r":(?=//)|@|(?<=www)\.", lambda found: f"&#{ord(found[0])};", text, flags=re.IGNORECASE)


def _latex_cell(cell: Any) -> str:
    if isinstance(cell, Typeset):
        return cell.latex
    if isinstance(cell, NumberText):
        return f"${_mathematics(cell)}$"
    if isinstance(cell, ReportSentence):
        pieces = enumerate(re.split(_MATHEMATICS, cell))
        return "".join(_latex_cell(NumberText(piece) if k % 2 else str(piece)) for k, piece in pieces)
    return "".join(_LATEX.get(character, character) for character in _one_line(cell))


def _mathematics(text: str) -> str:
    text = re.sub(r"e\+?(-?)0*(\d+)", r"\\cdot 10^{\1\2}", text)
    text = re.sub(r"(\d+)/(\d+|sqrt\(\d+\))", r"\\frac{\1}{\2}", text)
    text = re.sub(r"sqrt\((.*?)\)", r"\\sqrt{\1}", text).replace("inf", r"\infty")
    return text.replace(" ~ ", r" \approx ").replace("~", r"{\approx}")
