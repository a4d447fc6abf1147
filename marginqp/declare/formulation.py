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
from marginqp.declare.internals import CVXPY_LOCK
from marginqp.declare.kernel_form import require_kernel_form
from marginqp.declare.mistakes import explained
from marginqp.declare.model import Model, Symbols
from marginqp.declare.parameters import Range
from marginqp.declare.reader.reading import Reading, read
from marginqp.declare.views import Unlabelled, WithPoints
from marginqp.declare.weights import require_no_weights, require_weights_heeded
from marginqp.problem.composite import Composite
from marginqp.results.prediction import Rule
from marginqp.results.solution import COMPOSITE

#: A longer array is shown by its shape, so that a formulation prints on one line.
_MOST_ENTRIES_SHOWN = 6
#: What to do about a stated dual, which 0.1.0 needed for speed.
NO_STATEMENTS = (
    "is gone, since the dual is now read from the declaration. Delete the function under @NAME.states."
)


class Family:
    """A formulation whose parameters have no values yet. `@mq.formulation` makes one from a function.

    Call it with values to get a `Formulation`, as in `soft_margin(C=10, kernel="rbf")`. Wherever a
    formulation is expected, a family stands for itself at its defaults.

    Besides the function's own parameters, every family takes two more. `kernel` is a kernel such as
    `mq.RBF(gamma=1)`, its name, a Gram matrix or a function. It is linear by default. `intercept=False` holds
    b at 0.

    Attributes
    ----------
    name
        The name of the function.
    kind
        The kind of data that it takes: "two_class", "multiclass", "regression" or "one_class".
    declare
        The function itself.
    signature
        The function's signature, without `m`.
    """

    def __init__(self, declare: Callable[..., cp.Problem], kind: Kind = Kind.TWO_CLASS) -> None:
        self.declare, self.kind = declare, kind
        self.name = self.__name__ = declare.__name__
        self.__doc__ = declare.__doc__
        signature = inspect.signature(declare)
        self.signature = signature.replace(parameters=list(signature.parameters.values())[1:])
        self.__signature__ = _call_signature(self.signature)
        # The decorator takes the function's name, so pickle has to find it through us.
        declare.__qualname__ += ".declare"

    def __get__(self, instance: Any, owner: Any = None) -> "Family":
        """With this method, `help` and Sphinx show a family as a function, with its signature."""
        return self

    def __getattr__(self, name: str) -> Any:
        if name == "states":
            raise AttributeError(f"states {NO_STATEMENTS.replace('NAME', self.name)}")
        if not name.startswith("_") and hasattr(Formulation, name):
            raise AttributeError(f"{self.name} needs its parameters first. Write {self.name}().{name}.")
        raise AttributeError(f"{name} is not an attribute of a formulation.")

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
            left_out = bound.arguments[name] is None and self.signature.parameters[name].default is None
            if not left_out:
                allowed.check(name, bound.arguments[name])
        if intercept not in (True, False):
            raise InputError(f"intercept must be True or False, not {intercept!r}.")
        return Formulation(self, dict(bound.arguments), as_kernel(kernel), bool(intercept))

    @cached_property
    def ranges(self) -> dict[str, Range]:
        """The `Range` of each parameter that has one. One that is named C is positive by default."""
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


def _call_signature(own: inspect.Signature) -> inspect.Signature:
    """How a family is called: its own parameters, and then the two that every family takes."""
    parameters = {name: p.replace(annotation=p.empty) for name, p in own.parameters.items()}
    for name, default in (("kernel", None), ("intercept", True)):
        parameters.setdefault(name, inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default))
    return inspect.Signature(sorted(parameters.values(), key=lambda p: p.kind))


@overload
def formulation(declare: Callable[..., cp.Problem], *, kind: str = ...) -> Family: ...


@overload
def formulation(*, kind: str) -> Callable[[Callable[..., cp.Problem]], Family]: ...


def formulation(declare: Any = None, *, kind: str = Kind.TWO_CLASS) -> Any:
    """Turn a function that declares a problem into a formulation. Write it above the function's `def`.

    The function takes a `Model`, called `m`, and then its own parameters. It returns a `cp.Problem` that is
    convex by CVXPY's rules. The function is run again for each solve.

    Parameters
    ----------
    kind
        The kind of data that it takes: "two_class" (the default), "regression", "one_class" or "multiclass".
        Under "multiclass", `m` is a `ManyClasses`.

    Returns
    -------
    Family
        Call it with values for the parameters, and give the result to `solve`.

    Examples
    --------
    ::

        @mq.formulation(kind="regression")
        def absolute_loss(m: mq.Model, C: mq.Positive = 1.0) -> cp.Problem:
            loss = cp.abs(m.targets - m.scores)
            return cp.Problem(cp.Minimize(cp.sum_squares(m.w) / 2 + C * m.weights @ loss))
    """
    if not (declare is None or callable(declare)):
        raise InputError(f"Give the kind by name: @mq.formulation(kind={declare!r}).")
    make = partial(Family, kind=Kind.named(kind))
    return make if declare is None else make(declare)


@dataclass(frozen=True, repr=False)
class Formulation:
    """A declaration with values for its parameters, ready for any data. Get one by calling a `Family`.

    Attributes
    ----------
    family
        The `Family` that it came from.
    parameters
        The value of each of the declaration's parameters, by name.
    kernel
        The kernel, which is `Linear()` unless another was given.
    intercept
        Whether b is free. Otherwise it is 0.
    """

    family: Family
    parameters: Mapping[str, Any]
    kernel: Kernel
    intercept: bool

    @property
    def name(self) -> str:
        """The name of the declaration's function."""
        return self.family.name

    @property
    def kind(self) -> Kind:
        """The kind of data that it takes."""
        return self.family.kind

    def replace(self, **changes: Any) -> "Formulation":
        """The same formulation with some parameters changed, as in `replace(C=10)`."""
        return self.family(
            **{**self.parameters, "kernel": self.kernel, "intercept": self.intercept, **changes}
        )

    def on(self, data: Dataset) -> "Task":
        """The `Task` of solving this formulation on `data`. Its `form` says how the declaration was read.

        The declaration is run anew each time, since it may use a global that has changed.
        """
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
        balanced = known and known.tables and known.tables.b_penalty == 0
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
        """Run the declaration on `model`, and check that it returns a convex problem.

        :meta private:
        """
        given = model.kind
        if (self.kind, given) == (Kind.TWO_CLASS, Kind.MULTICLASS):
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
        seen: Any = model
        # The kernel is tested first, since `derive` would doubt a declaration that reads the sample.
        if not isinstance(self.kernel, Linear) and model.sample.further:
            seen = WithPoints(model)
        if self.kind == Kind.REGRESSION:
            seen = Unlabelled(seen)
        if self.kind == Kind.MULTICLASS:
            seen = model.view = ManyClasses(model, model.of_rows())
        try:
            with blamed_on(self.family.declare, str(self)):
                problem = self.family.declare(seen, **self.parameters)
        except InputError as error:
            # One with no cause is a message of our own, which has its remedy.
            if error.__cause__ and (message := explained(error, model.uses("X") and not is_dense(model.X))):
                raise InputError(message) from error.__cause__
            raise
        if not isinstance(problem, cp.Problem):
            raise InputError(
                f"{self.name} returned {type(problem).__name__}, and must return a cp.Problem. End it with "
                "return cp.Problem(cp.Minimize(...), [constraints])."
            )
        require_convex(problem, self.name)
        return problem

    def problem(self, data: Dataset) -> cp.Problem:
        """The plain `cp.Problem` on the rows of positive weight, to inspect, extend or solve with CVXPY."""
        return self.declare(Model(as_written(self.symbolic(data)[1].sample)))

    def symbolic(self, data: Dataset) -> tuple[cp.Problem, Symbols]:
        """The problem in the form that the reader takes, with the margins as a leaf of its tree.

        :meta private:
        """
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
    shape = getattr(value, "shape", ())
    if math.prod(shape) > _MOST_ENTRIES_SHOWN:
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
    """One formulation on one data set, which is what a backend is given. `Formulation.on` makes one.

    Attributes
    ----------
    formulation
        The `Formulation`.
    sample
        The rows of positive weight, as the solvers see them.
    reading
        The composite form and the way back to the declaration's variables. None for a cone program.
    form
        What the declaration was read as, in words: "composite form", or "cone program" and why.
    rule
        What the declaration gave to `m.predicts`, or None.
    """

    formulation: Formulation
    sample: Sample
    reading: Reading | None = None
    form: str = "cone program"
    rule: Rule | None = None

    @property
    def composite(self) -> Composite | None:
        """The problem as a penalty on w plus a sum of losses, in arrays. None for a cone program."""
        return None if self.reading is None else self.reading.composite

    @property
    def has_intercept(self) -> bool:
        """Whether the problem has an intercept that is free to move."""
        if self.reading is not None and self.reading.offsets is not None:
            return bool(self.reading.offsets.any())
        if self.composite is not None:
            return self.composite.shift is not None
        conic, weights = self.conic, None
        if conic.primal:
            weights = conic.intercept
        elif conic.combines:
            weights = conic.dual_intercept[0]
        return weights is not None and bool(weights.any())

    @cached_property
    def conic(self) -> ConicDeclaration:
        """The declaration as a cone program. Every task has this form."""
        return ConicDeclaration.of(self.formulation.declare, self.sample)
