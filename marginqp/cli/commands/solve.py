import marginqp as mq
from marginqp.cli.data_options import DataFile, ReadOptions
from marginqp.cli.model_options import (
    BackendName,
    FormulationName,
    ModelOptions,
    Penalty,
    TimeLimit,
    Tolerance,
)
from marginqp.cli.runner import Outcome


def command(
    file: DataFile,
    reading: ReadOptions,
    model: ModelOptions,
    formulation: FormulationName = "soft_margin",
    C: Penalty = None,
    backend: BackendName = "auto",
    tol: Tolerance = 1e-8,
    time_limit: TimeLimit = None,
) -> Outcome:
    """Solve one formulation, and print the solution with its certificate."""
    problem = model.formulation(formulation, C)
    solution = mq.solve(problem, reading.read(file), backend, tol, time_limit)
    return Outcome(solution, solution.status.certified)
