"""Which solver takes a problem."""

from jaxcomp._solvers.dense import Dense
from jaxcomp._solvers.interface import Case, Solver
from jaxcomp._solvers.lattice import Lattice
from jaxcomp._solvers.reference import Reference
from jaxcomp._solvers.semiseparable import Semiseparable
from jaxcomp._solvers.toeplitz import Toeplitz

# The fastest first. The dense solver serves every case, so the reference is taken by name alone.
_ORDER: tuple[Solver, ...] = (Toeplitz(), Semiseparable(), Lattice(), Dense(), Reference())
SOLVERS = {solver.name: solver for solver in _ORDER}
EXACT_UP_TO = 4096  # Up to here the pure functions can afford to fall back on the dense solver.


def choose(case: Case) -> Solver:
    return next(solver for solver in SOLVERS.values() if solver.serves(case)).suited(case)
