"""`save` and `load`."""

import json
import math
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

import marginqp
from marginqp.core.arrays import Vector
from marginqp.core.errors import InputError
from marginqp.core.files import write_atomically
from marginqp.core.spelling import for_caller
from marginqp.core.tables import Table, Tabular, brief, jsonable
from marginqp.data.dataset import counted
from marginqp.data.kernels import (
    RBF,
    Function,
    Kernel,
    Linear,
    Polynomial,
    Precomputed,
    as_kernel,
    named_kernel,
    with_gamma,
)
from marginqp.data.reading.source import contents, require_replaceable
from marginqp.results.classifier import Classifier
from marginqp.results.solution import Solution
from marginqp.storage.contents import SavedContents
from marginqp.storage.document import (
    FORMAT,
    VERSION,
    Array,
    Document,
    StoredClassifier,
    StoredFormulation,
    StoredKernel,
    StoredScaling,
)
from marginqp.storage.labels import stored_labels

if TYPE_CHECKING:
    from marginqp.solving.grade import Grade

_KERNEL_KINDS: dict[type, Any] = {Linear: "linear", Polynomial: "poly", RBF: "rbf"}


class SavedSolution(SavedContents, Tabular):
    """What `load` returns. It predicts as the original did, without the training data.

    Its `status` and `objective` are only what the file says. `audit` checks them again.

    Attributes
    ----------
    status, objective, w, b, alpha, support
        As in `Solution`, when it was saved.
    kind, classes, scaling
        As in the training `Dataset`.
    kernel
        The kernel, with a gamma of "scale" or "auto" replaced by its number.
    """

    def decision_function(self, X: Any) -> Vector:
        """f(x) for each row of X, in the features' own units."""
        return self._classifier().decision_function(X)

    def predict(self, X: Any) -> NDArray[Any]:
        """Your own label for each row of X. For regression f(x), and for one class -1 at an outlier."""
        return self._classifier().predict(X)

    def audit(self, data: Any, formulation: Any = None, tol: float = 1e-8, **options: Any) -> "Grade":
        """A new certificate, computed from the training data and the stored point.

        Parameters
        ----------
        data
            The training data: a `Dataset`, or the path of its file, read with `options` as by `predict`.
        formulation
            Needed if it is your own, since the file holds no code. Given without its parameters, as in
            `mine` and not `mine(C=2)`, it gets the stored ones.
        tol
            The relative gap to certify.

        Returns
        -------
        Certificate
            With a `diagnosis` in words if it fails.
        """
        from marginqp.storage.reaudit import audit_saved

        return audit_saved(self, data, formulation, tol, options)

    def _classifier(self) -> Classifier:
        if self.classifier is None:
            raise InputError(
                f"This solution is '{self.status}' and has no classifier. {self.document.message}"
            )
        return self.classifier

    def tables(self) -> list[Table]:
        rows = [
            ("status when saved", self.status),
            ("objective", self.objective),
            ("trained on", f"{counted(self.document.n, 'row')}, {counted(self.document.d, 'feature')}"),
            ("w", None if self.w is None else brief(self.w)),
            ("b", brief(self.b) if np.ndim(self.b) else self.b),
        ]
        return [Table(self.document.formulation.text, (), [row for row in rows if row[1] is not None])]

    def to_dict(self) -> dict[str, Any]:
        return self.document.model_dump(mode="json")

    def __repr__(self) -> str:
        return f"SavedSolution({self.document.formulation.text}, {self.status})"


def save(solution: Solution | SavedSolution, path: str | PathLike[str]) -> None:
    """Write a solution as JSON, to predict with it or to audit it later. See `load`.

    The file holds the labels, the columns and the scaling. It does not hold the training data, except that a
    kernel's support vectors are training rows. It is written whole or not at all.

    Parameters
    ----------
    solution
        From `solve` or `load`.
    path
        A new file, or a JSON file to replace. Any other file is refused, so that data cannot be lost.
    """
    if isinstance(solution, SavedSolution):
        document = solution.document
    elif isinstance(solution, Solution):
        try:
            document = _document(solution)
        except ValidationError as error:
            raise InputError(f"This solution cannot be saved: {_first_fault(error)}.") from None
    else:
        raise InputError(f"save takes a solution and then a path, not {type(solution).__name__}.")
    check_target(path)
    with write_atomically(path) as scratch:
        scratch.write_text(document.model_dump_json() + "\n", encoding="utf-8")


def check_target(path: str | PathLike[str]) -> None:
    """A solution may replace only JSON, which is never a data file."""
    require_replaceable(path, rb'\s*\{\s*["}]', "a saved solution")


def load(path: str | PathLike[str], kernel: Any = None) -> SavedSolution:
    """Read a solution that `save` wrote, in this release or an earlier one. Nothing in the file is run.

    Parameters
    ----------
    path
        The file.
    kernel
        If the solution used a kernel function of your own, that function again.

    Returns
    -------
    SavedSolution

    Raises
    ------
    InputError
        If the file is damaged, is not a saved solution, or comes from a later release.
    """
    try:
        document = _parsed(contents(Path(path)))
        return _upgraded(SavedSolution(document, _kernel(document.kernel, kernel)))
    except InputError as error:
        raise type(error)(f"{path}: {error}") from None


def _upgraded(saved: SavedSolution) -> SavedSolution:
    if saved.document.version == VERSION:
        return saved
    changes: dict[str, Any] = {"version": VERSION}
    if saved.classifier and saved.w is not None:
        w, b = saved.classifier.plane()
        if not np.isfinite(np.append(saved.w, b)).all():
            raise InputError("The saved solution is damaged: its plane is not finite. Save it again.")
        changes |= {"w": Array.of(w), "b": b}
    return SavedSolution(saved.document.model_copy(update=changes), saved.kernel)


def _parsed(raw: bytes) -> Document:
    remedy = f"Give a file that {for_caller(python='mq.save', command_line='solve --save')} wrote."
    try:
        found = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise InputError(f"It is not JSON ({error}). {remedy}") from None
    if not isinstance(found, dict) or found.get("format") != FORMAT:
        raise InputError(f"It is not a saved solution. {remedy}")
    if isinstance(found.get("version"), int) and found["version"] > VERSION:
        raise InputError(
            f"It has format version {found['version']}, and this is {VERSION}. Upgrade marginqp."
        )
    try:
        return Document.model_validate(found)
    except ValidationError as error:
        raise InputError(f"The saved solution is damaged: {_first_fault(error)}. Save it again.") from None


def _first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return f"{'.'.join(map(str, fault['loc'])) or 'the whole'}: {fault['msg']}"


def _document(solution: Solution) -> Document:
    data, scaling = solution.data, solution.data.scaling
    finite = solution.objective is not None and math.isfinite(solution.objective)
    classes, label_type = stored_labels(data.classes)
    return Document(
        format="marginqp solution",
        version=2,
        written_by=f"marginqp {marginqp.__version__}",
        formulation=_stored_formulation(solution.formulation),
        status=solution.status,
        message=solution.message,
        backend=solution.backend,
        objective=solution.objective if finite else None,
        w=None if solution.w is None else Array.of(solution.w),
        b=np.asarray(solution.b).tolist(),
        certificate=solution.certificate.to_dict(),
        n=data.n,
        d=data.d,
        kind=data.kind,
        classes=classes,
        label_type=label_type,
        feature_names=data.feature_names,
        columns=data.source.schema if data.source else None,
        scaling=StoredScaling(centre=Array.of(scaling.centre), spread=Array.of(scaling.spread))
        if scaling
        else None,
        kernel=_stored_kernel(solution.sample.kernel),
        classifier=_stored_classifier(solution.classifier) if solution.classifier else None,
        alpha=None if solution.alpha is None else Array.of(solution.alpha),
    )


def _stored_formulation(formulation: Any) -> StoredFormulation:
    from marginqp.formulations import is_built_in

    plain: dict[str, Any] = {}
    special: dict[str, Any] = {}
    for name, value in formulation.parameters.items():
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and not math.isfinite(value):
            special[name] = jsonable(value)
        elif value is None or isinstance(value, int | float | str):
            plain[name] = value
        else:
            special[name] = None
    return StoredFormulation(
        name=formulation.name,
        built_in=is_built_in(formulation.family),
        text=str(formulation),
        intercept=formulation.intercept,
        parameters=plain,
        special=special,
    )


def _stored_kernel(kernel: Any) -> StoredKernel:
    if isinstance(kernel, Precomputed):
        return StoredKernel(kind="precomputed", repair=kernel.repair)
    if not isinstance(kernel, Function):
        settings: Any = asdict(kernel)
        return StoredKernel(kind=_KERNEL_KINDS[type(kernel)], settings=settings)
    # A subclass's gamma may have come from the data.
    settings = {"gamma": kernel.function.gamma} if isinstance(kernel.function, RBF | Polynomial) else {}
    return StoredKernel(kind="function", settings=settings, name=repr(kernel))


def _stored_classifier(classifier: Classifier) -> StoredClassifier:
    return StoredClassifier(
        origin=Array.of(classifier.origin),
        offset=np.asarray(classifier.offset).tolist(),
        coefficients=Array.of(classifier.coefficients),
        points=None if classifier.points is None else Array.of(classifier.points),
        lengths=None if classifier.lengths is None else classifier.lengths.tolist(),
    )


def _kernel(stored: StoredKernel, function: Any) -> Kernel:
    if stored.kind != "function":
        if function is not None:
            raise InputError(f"It has its own {stored.kind} kernel. Drop kernel=.")
        settings = {str(name): value for name, value in stored.settings.items()}
        return named_kernel(stored.kind, **settings | ({"repair": True} if stored.repair else {}))
    if not callable(function):
        raise InputError(
            f"It uses the kernel function {stored.name}, and files hold no code. "
            "Load it from Python with mq.load(path, kernel=that_function)."
        )
    function = function() if isinstance(function, type) and issubclass(function, Kernel) else function
    if isinstance(function, RBF | Polynomial) and "gamma" in stored.settings:
        function = with_gamma(function, stored.settings["gamma"])
    return as_kernel(function)
