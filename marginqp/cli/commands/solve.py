import marginqp as mq
from marginqp.cli.data_options import DataFile, ReadOptions
from marginqp.cli.model_options import (
    BackendName,
    FormulationName,
    ModelOptions,
    PriceOfSlack,
    TimeLimit,
    Tolerance,
)
from marginqp.cli.output_options import OutputOptions
from marginqp.cli.plot_options import PlotOptions
from marginqp.cli.proof_options import ProofOptions
from marginqp.cli.runner import Outcome


def command(
    file: DataFile,
    reading: ReadOptions,
    model: ModelOptions,
    output: OutputOptions,
    proof: ProofOptions,
    plot: PlotOptions,
    formulation: FormulationName = "soft_margin",
    C: PriceOfSlack = None,
    backend: BackendName = "auto",
    tol: Tolerance = 1e-8,
    time_limit: TimeLimit = None,
) -> Outcome:
    """What is the best classifier for this data?

    Solves one formulation, and prints the solution with its certificate: a lower and an upper bound on the
    optimum, and the conditions that were checked. Exits with 1 if the answer could not be certified.
    """
    problem = model.formulation(formulation, C)
    data = reading.read(file, problem.kind)
    solution = mq.solve(problem, data, backend, tol, time_limit, history=plot.needs_history)
    extras = [extra for options in (output, proof, plot) for extra in options.extras(solution)]
    return Outcome(solution, solution.status.certified, extras)
