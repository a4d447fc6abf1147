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
#: Dots per inch where the user's matplotlibrc sets none. Matplotlib's own 100 looks blurred on most screens.
_DEFAULT_DPI = 150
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
        help="Save a picture: .png, .svg, .pdf, .jpg or .webp. It follows your matplotlibrc.",
        callback=_checked,
        rich_help_panel=_PANEL,
    ),
]


def save_plot(draw: Callable[..., Any], result: Any, file: Path | None, **options: Any) -> None:
    """Write the picture `draw(result)` to `file`, if there is one. No window system is needed."""
    if file is None:
        return
    from matplotlib import rcParams, rcParamsDefault
    from matplotlib.figure import Figure

    from marginqp.plots.layout import figure_settings

    figure = Figure(**figure_settings())
    draw(result, ax=figure.add_subplot(), **options)
    unset = all(rcParams[name] == rcParamsDefault[name] for name in ("savefig.dpi", "figure.dpi"))
    with write_atomically(file) as scratch:
        figure.savefig(scratch, format=file.suffix[1:].lower(), dpi=_DEFAULT_DPI if unset else None)
    note(f"saved {file}")


class Picture(StrEnum):
    boundary = "boundary"
    losses = "losses"
    slackness = "slackness"
    convergence = "convergence"
    witness = "witness"


def _flag(name: str, text: str) -> Any:
    return Option(name, help=text, rich_help_panel=_PANEL)


#: The pictures that each option applies to.
_PICTURES_WITH = {
    "plot_features": (Picture.boundary, Picture.witness),
    "number_points": (Picture.boundary, Picture.witness),
    "draw_w": (Picture.boundary,),
    "label_width": (Picture.boundary,),
    "label_slacks": (Picture.boundary,),
}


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
    number_points: Annotated[bool, _flag("--number-points", "Write each row's number, from 0.")] = False
    draw_w: Annotated[bool, _flag("--draw-w", "Draw the direction of w.")] = False
    label_width: Annotated[
        bool, _flag("--label-width", "Write the width of the band between the margins.")
    ] = False
    label_slacks: Annotated[bool, _flag("--label-slacks", "Write each slack beside its row.")] = False

    def __post_init__(self) -> None:
        if self.plot is None and self.picture:
            raise mq.InputError("--picture needs a file to draw in. Add --plot FILE.")
        for name in self._given():
            flag = "--" + name.replace("_", "-")
            if self.plot is None:
                raise mq.InputError(f"{flag} needs a file to draw in. Add --plot FILE.")
            if (self.picture or Picture.boundary) not in _PICTURES_WITH[name]:
                raise mq.InputError(f"{flag} does not apply to the {self.picture} picture. Drop one of them.")

    def _given(self) -> dict[str, Any]:
        return {name: value for name in _PICTURES_WITH if (value := getattr(self, name))}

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
        options = self._given()
        if (
            self.needs_history
        ):  # one solve in a new process spends most of its seconds on loading compiled code
            options["against"] = "steps"
        if features := options.pop("plot_features", None):
            names = solution.data.feature_names or ()
            options["features"] = [int(f) if f.isdecimal() and f not in names else f for f in features]
        save_plot(getattr(mq.plots, self.picture or "boundary"), solution, self.plot, **options)
        return []
