"""A comparison as one HTML page."""

import base64
import io
import warnings
from statistics import median
from typing import TYPE_CHECKING

import jinja2
import matplotlib.style
from matplotlib.figure import Figure

from marginqp.comparison import charts
from marginqp.comparison.ranking import duration, grouped, power
from marginqp.comparison.rows import Row
from marginqp.core.tables import Table, cell_text

if TYPE_CHECKING:
    from marginqp.comparison.result import Comparison

_MOST_LINES = 5000


def page(result: "Comparison") -> str:
    rows = result.rows
    with matplotlib.style.context("default"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the tables show any name that the font lacks
        pictures = {
            "profiles": _embedded(charts.profiles(rows, result.accuracies) if rows else None),
            "accuracy": _embedded(charts.accuracy_against_time(rows)),
            "scaling": _embedded(charts.scaling(rows, result.middle_accuracy)),
            "convergence": _embedded(charts.convergence(rows)),
        }
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"cell": cell_text, "power": power}
    return environment.get_template("report.html.jinja").render(
        result=result,
        pictures=pictures,
        evidence=result.claims_table(_MOST_LINES),
        stopped=result.stopped_table(_MOST_LINES),
        phases=_phases(rows),
        datasets=_datasets(rows),
        runs=_runs(rows),
    )


def _embedded(figure: Figure | None) -> str:
    """As an image, an SVG can run no script whatever it holds."""
    if figure is None:
        return ""
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None, "Creator": None}, dpi=150)
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()


def _phases(rows: list[Row]) -> Table:
    lines = []
    for solver, runs in grouped((row for row in rows if row.ended == "finished"), lambda r: r.solver).items():
        parts = zip(
            *((row.compile_seconds, row.solve_seconds, row.audit_seconds) for row in runs), strict=True
        )
        counts = [row.iterations for row in runs if row.iterations is not None]
        cold = [f"{duration(r.cold_seconds)}, then {duration(r.seconds)}" for r in runs if r.cold_seconds]
        added = max(row.added_mib or 0 for row in runs)
        lines.append(
            [
                *solver,
                *(duration(median(part)) for part in parts),
                round(median(counts)) if counts else None,
                f"{added:,.0f} MiB",
                cold[0] if cold else None,
            ]
        )
    columns = [
        "backend",
        "mode",
        "compile",
        "solve",
        "audit",
        "iterations",
        "memory added",
        "cold, then warm",
    ]
    return Table("", columns, lines, ["Medians over the finished runs; the memory is the largest."])


def _datasets(rows: list[Row]) -> Table:
    lines = [(name, runs[0].n, runs[0].d) for name, runs in grouped(rows, lambda row: row.dataset).items()]
    return Table("", ["data set", "rows", "features"], lines)


def _runs(rows: list[Row]) -> Table:
    columns = ["row", "data set", "formulation", "backend", "mode", "tol", "claim", "verdict", "gap", "time"]
    lines = [
        (
            *(row.row, *row.problem, *row.solver, power(row.tol)),
            row.claimed_status + (" (false)" if row.false_claim else ""),
            row.status if row.ended == "finished" else f"{row.status} ({row.ended})",
            f"{row.gap:.1e}",
            duration(row.seconds),
        )
        for row in rows[:_MOST_LINES]
    ]
    notes = [f"The first {_MOST_LINES:,}. The CSV file has them all."] if len(rows) > _MOST_LINES else []
    return Table("", columns, lines, notes)
