"""The options that save a picture."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import BadParameter, Option

import marginqp as mq
from marginqp.cli.terminal import note
from marginqp.core.files import write_atomically
from marginqp.core.tables import Tabular

if TYPE_CHECKING:
    from marginqp.results.solution import Solution

_PANEL = "Picture"
_FORMATS = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp")


def _checked(file: Path | None) -> Path | None:
    """Runs while the arguments are parsed, so that a slip in the name costs no solve."""
    if file is not None:
        if file.suffix.lower() not in _FORMATS:
            raise BadParameter(
                f"Cannot tell a picture's format from {file.name!r}. End it in {', '.join(_FORMATS)}."
            )
        if file.is_dir() or not file.resolve().parent.is_dir():
            raise BadParameter(f"Cannot write {str(file)!r}. Name a file in an existing folder.")
    return file


PlotFile = Annotated[
    Path | None,
    Option(
        "--plot",
        metavar="FILE",
        help="Save a picture: .png, .svg or .pdf.",
        callback=_checked,
        rich_help_panel=_PANEL,
    ),
]


def save_plot(draw: Callable[..., Any], result: Any, file: Path | None, **options: Any) -> None:
    """Write the picture `draw(result)` to `file`, if there is one. No window system is needed."""
    if file is None:
        return
    from matplotlib.figure import Figure

    from marginqp.plots.style import SIZE

    figure = Figure(figsize=SIZE, layout="compressed")
    draw(result, ax=figure.add_subplot(), **options)
    with write_atomically(file) as scratch:
        figure.savefig(scratch, format=file.suffix[1:].lower(), dpi=150, bbox_inches="tight")
    note(f"saved {file}")


class Picture(StrEnum):
    boundary = "boundary"
    losses = "losses"
    slackness = "slackness"
    convergence = "convergence"
    witness = "witness"


@dataclass(frozen=True)
class PlotOptions:
    plot: PlotFile = None
    picture: Annotated[
        Picture | None,
        Option(help="By default the boundary, or the witness if there is none.", rich_help_panel=_PANEL),
    ] = None
    plot_features: Annotated[
        tuple[str, str] | None,
        Option(
            metavar="A B", help="Draw over two features, by name or position from 0.", rich_help_panel=_PANEL
        ),
    ] = None

    def __post_init__(self) -> None:
        if self.plot is None and (self.picture or self.plot_features):
            raise mq.InputError("--picture and --plot-features need a file to draw in. Add --plot FILE.")
        if self.plot_features and self.picture not in (None, Picture.boundary, Picture.witness):
            raise mq.InputError(
                f"The {self.picture} picture is not drawn over features. Drop --plot-features."
            )

    @property
    def needs_history(self) -> bool:
        return self.picture == Picture.convergence

    def extras(self, solution: "Solution") -> list[tuple[str, Tabular]]:
        if self.plot is None:
            return []
        if solution.classifier is None and self.picture is None and solution.status != "not_separable":
            note(f"No picture was saved: the result is '{solution.status}', with no boundary to draw.")
            return []
        from marginqp.data.reading.source import refuse_overwrite

        if solution.data.source is not None:
            refuse_overwrite(self.plot, solution.data.source.path)
        # One solve in a new process spends most of its seconds on loading compiled code.
        options: dict[str, Any] = {"against": "steps"} if self.needs_history else {}
        if self.plot_features:
            names = solution.data.feature_names or ()
            options["features"] = [
                int(f) if f.isdecimal() and f not in names else f for f in self.plot_features
            ]
        save_plot(getattr(mq.plots, self.picture or "boundary"), solution, self.plot, **options)
        return []
