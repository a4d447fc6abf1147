"""From a function that declares a problem to a value that can be solved."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, get_args, overload

import cvxpy as cp

from marginqp.core.arrays import is_dense
from marginqp.core.errors import InputError
from marginqp.core.user_code import blamed_on
from marginqp.data.dataset import Dataset
from marginqp.data.further import with_points
from marginqp.data.kernels import Kernel, Linear, as_kernel
from marginqp.data.kinds import Kind
from marginqp.data.sample import Sample
from marginqp.data.stacked import Stacked, as_written
from marginqp.declare.classes import ManyClasses
from marginqp.declare.conic.declaration import ConicDeclaration
from marginqp.declare.convexity import require_convex
from marginqp.declare.further import WithPoints
from marginqp.declare.internals import CVXPY_LOCK
from marginqp.declare.kernel_form import require_kernel_form
from marginqp.declare.model import Model, Symbols, Unlabelled
from marginqp.declare.parameters import Range
from marginqp.declare.reader.reading import Reading, read
from marginqp.declare.weights import require_no_weights, require_weights_heeded
from marginqp.problem.composite import Composite
from marginqp.results.prediction import Rule
from marginqp.results.solution import COMPOSITE

#: What to do about a stated dual, which 0.1.0 needed for speed.
NO_STATEMENTS = (
    "is gone, since the dual is now read from the declaration. Delete the function under @NAME.states."
)


class Family:
    """A declaration whose parameters are still open. Calling it gives a `Formulation`.

    Every family also takes `kernel=` and `intercept=`.
    """

    def __init__(self, declare: Callable[..., cp.Problem], kind: Kind = Kind.TWO_CLASS) -> None:
        self.declare, self.kind = declare, kind
        self.name = self.__name__ = declare.__name__
        self.__doc__ = declare.__doc__
        signature = inspect.signature(declare)
        self.signature = signature.replace(parameters=list(signature.parameters.values())[1:])
        # The decorator takes the function's name, so pickle has to find it through us.
        declare.__qualname__ += ".declare"

    def __getattr__(self, name: str) -> Any:
        why = (
            NO_STATEMENTS.replace("NAME", self.name)
            if name == "states"
            else "is not an attribute of a formulation."
        )
        raise AttributeError(f"{name} {why}")

    def __call__(
        self, *args: Any, kernel: Any = None, intercept: bool = True, **kwargs: Any
    ) -> "Formulation":
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            names = ", ".join([*self.signature.parameters, "kernel", "intercept"])
            raise InputError(f"{self.name}: {error}. Its parameters are {names}.") from None
        bound.apply_defaults()
        for name, allowed in self.ranges.items():
            if bound.arguments[name] is not None or self.signature.parameters[name].default is not None:
                allowed.check(name, bound.arguments[name])
        if intercept not in (True, False):
            raise InputError(f"intercept must be True or False, not {intercept!r}.")
        return Formulation(self, dict(bound.arguments), as_kernel(kernel), bool(intercept))

    @cached_property
    def ranges(self) -> dict[str, Range]:
        ranges = {"C": Range(0, math.inf, "(]")} if "C" in self.signature.parameters else {}
        for name, parameter in self.signature.parameters.items():
            hint = parameter.annotation
            if isinstance(hint, str):
                hint = eval(hint, self.declare.__globals__)  # postponed annotations
            for option in (hint, *get_args(hint)):
                for note in get_args(option):
                    if isinstance(note, Range):
                        ranges[name] = note
        return ranges

    def __getstate__(self) -> dict[str, Any]:
        # A function pickled by value loses the globals that its postponed annotations need.
        return {**vars(self), "ranges": self.ranges}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Family) and self.declare is other.declare

    def __hash__(self) -> int:
        return hash(self.declare)

    def __repr__(self) -> str:
        return self.name


@overload
def formulation(declare: Callable[..., cp.Problem], *, kind: str = ...) -> Family: ...


@overload
def formulation(*, kind: str) -> Callable[[Callable[..., cp.Problem]], Family]: ...


def formulation(declare: Any = None, *, kind: str = Kind.TWO_CLASS) -> Any:
    """Decorator for a function `(m: Model, parameters...) -> cp.Problem`.

    `kind` is that of the data it takes: "two_class", "multiclass", "regression" or "one_class".
    """
    if not (declare is None or callable(declare)):
        raise InputError(f"Give the kind by name: @mq.formulation(kind={declare!r}).")
    make = partial(Family, kind=Kind.named(kind))
    return make if declare is None else make(declare)


@dataclass(frozen=True, repr=False)
class Formulation:
    """A declaration with its parameters, ready for any data."""

    family: Family
    parameters: Mapping[str, Any]
    kernel: Kernel
    intercept: bool

    @property
    def name(self) -> str:
        return self.family.name

    @property
    def kind(self) -> Kind:
        return self.family.kind

    def replace(self, **changes: Any) -> "Formulation":
        """The same formulation with some parameters changed."""
        return self.family(
            **{**self.parameters, "kernel": self.kernel, "intercept": self.intercept, **changes}
        )

    def on(self, data: Dataset) -> "Task":
        """Run the declaration and read it: anew each time, since it may use a global that has changed."""
        problem, model = self.symbolic(data)
        if self.kind == Kind.MULTICLASS:
            return self._on_classes(problem, model)
        with CVXPY_LOCK:
            if (rows := model.sample.given) is None:
                require_weights_heeded(self.declare, problem, model)
            elif (rows.weights != 1).any():
                require_weights_heeded(self.declare, *self._run(rows))
        reading = read(problem, model, self.declare)
        if isinstance(reading, str):
            task = Task(self, model.sample, None, f"cone program, because {reading}", model.rule)
        else:
            task = Task(self, reading.sample, reading, COMPOSITE, model.rule)
        return self._heeding_intercept(task, model)

    def _on_classes(self, problem: cp.Problem, model: Symbols) -> "Task":
        reading, sample, view = read(problem, model, self.declare), model.sample, model.view
        known = None if isinstance(reading, str) else reading
        if not (view.uses("weights") or (known and known.composite.loss.constraints.all())):
            require_no_weights(sample, self.name)
        # Free intercepts take up a change of origin, if the declaration sees them through the scores alone.
        balanced = known and known.rivals and known.rivals.b_penalty == 0
        absorbed = not (view.uses("X") or view.uses("b")) and (balanced or not model.combinations)
        if sample.linear and sample.base.origin.any() and not absorbed:
            sample = as_written(sample)
        if model.rule and view.uses("margins") and not (view.uses("scores") or view.uses("b")):
            raise InputError(
                f"{self.name} holds only the differences of the classes' scores, which do not say where "
                "each plane lies. Write it with m.scores, or drop m.predicts."
            )
        if known is None:
            return Task(self, sample, None, f"cone program, because {reading}", model.rule)
        task = Task(self, sample, replace(known, sample=sample), COMPOSITE, model.rule)
        return self._heeding_intercept(task, model)

    def _heeding_intercept(self, task: "Task", model: Symbols) -> "Task":
        if not self.intercept and task.has_intercept:
            own = "has an intercept of its own" if model.uses("w") else "holds y @ a"
            raise InputError(
                f"{self.name} {own}, so intercept=False would be ignored. Write m.b in a primal and "
                "m.balanced(a) in a dual, which heed it, or drop intercept=False."
            )
        return task

    def declare(self, model: Model) -> cp.Problem:
        if (self.kind, given := model.kind) == (Kind.TWO_CLASS, Kind.MULTICLASS):
            raise InputError(
                f"{self.name} is for two classes, and the data has {len(model.sample.data.classes)} classes. "
                f"Select two, use a formulation such as {given.example}, or fit each pair of classes with "
                "marginqp.sklearn.MarginClassifier."
            )
        if given != self.kind:
            raise InputError(
                f"{self.name} is for {self.kind.words}, and the data is for {given.words}. "
                f"Pass {self.kind.call}, or use a formulation such as {given.example}."
            )
        seen: Any = (
            model if isinstance(self.kernel, Linear) or not model.sample.further else WithPoints(model)
        )
        if self.kind == Kind.REGRESSION:
            seen = Unlabelled(seen)
        if self.kind == Kind.MULTICLASS:
            seen = model.view = ManyClasses(model, model.of_rows())
        try:
            with blamed_on(self.family.declare, str(self)):
                problem = self.family.declare(seen, **self.parameters)
        except InputError as error:
            if error.__cause__ and model.uses("X") and not is_dense(model.X):
                raise InputError(
                    f"{error}. m.X is sparse for this data, and NumPy's arithmetic may not take it. "
                    "Write m.X.toarray() where it is sparse, or keep to products such as m.X @ m.w."
                ) from error.__cause__
            raise
        if not isinstance(problem, cp.Problem):
            raise InputError(f"{self.name} returned {type(problem).__name__}, and must return a cp.Problem.")
        require_convex(problem, self.name)
        return problem

    def problem(self, data: Dataset) -> cp.Problem:
        """The plain CVXPY problem over the rows of positive weight, to inspect or extend."""
        return self.declare(Model(as_written(self.symbolic(data)[1].sample)))

    def symbolic(self, data: Dataset) -> tuple[cp.Problem, Symbols]:
        sample = Sample.of(data, self.kernel, self.intercept)
        problem, model = self._run(sample)
        if model.wanted:
            problem, model = self._run(with_points(sample, model.wanted))
        if not model.sample.linear:
            require_kernel_form(problem, model)
        return problem, model

    def _run(self, sample: Sample) -> tuple[cp.Problem, Symbols]:
        many = self.kind == sample.data.kind == Kind.MULTICLASS
        model = Symbols(Stacked(sample) if many else sample, self.name)
        with CVXPY_LOCK:
            return self.declare(model), model

    def __repr__(self) -> str:
        shown = [f"{name}={_brief(value)}" for name, value in self.parameters.items() if value is not None]
        shown += [] if isinstance(self.kernel, Linear) else [f"kernel={self.kernel!r}"]
        shown += [] if self.intercept else ["intercept=False"]
        return f"{self.name}({', '.join(shown)})"


def _brief(value: Any) -> str:
    if math.prod(shape := getattr(value, "shape", ())) > 6:
        return f"<{' x '.join(map(str, shape))} array>"
    return f"{value:g}" if isinstance(value, float) else repr(value)


def as_formulation(given: Any) -> Formulation:
    """A formulation, with a bare family taken at its defaults."""
    if isinstance(given, Family):
        return given()
    if not isinstance(given, Formulation):
        raise InputError(
            f"Expected a formulation such as soft_margin(C=1), not {type(given).__name__}. "
            "Mark a function of your own with @mq.formulation."
        )
    return given


@dataclass(frozen=True, eq=False)
class Task:
    """One formulation on one data set: what a backend is given."""

    formulation: Formulation
    sample: Sample
    #: None for a declaration that is solved and audited as a cone program.
    reading: Reading | None = None
    #: What it was read as, in words.
    form: str = "cone program"
    #: How the declaration says that it predicts.
    rule: Rule | None = None

    @property
    def composite(self) -> Composite | None:
        return None if self.reading is None else self.reading.composite

    @property
    def has_intercept(self) -> bool:
        if self.reading is not None and self.reading.offsets is not None:
            return bool(self.reading.offsets.any())
        if self.composite is not None:
            return self.composite.shift is not None
        lifted = self.lifted
        weights = lifted.intercept if lifted.primal else lifted.dual_intercept[0] if lifted.combines else None
        return weights is not None and bool(weights.any())

    @cached_property
    def lifted(self) -> ConicDeclaration:
        """The declaration in cone form."""
        return ConicDeclaration.of(self.formulation.declare, self.sample)
