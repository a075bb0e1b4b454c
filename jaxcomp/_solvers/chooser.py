"""Which solver takes a problem."""

from jaxcomp._solvers.dense import Dense
from jaxcomp._solvers.interface import Case
from jaxcomp._solvers.lattice import Lattice
from jaxcomp._solvers.native import Native
from jaxcomp._solvers.reference import Reference
from jaxcomp._solvers.semiseparable import Semiseparable
from jaxcomp._solvers.solver import Solver
from jaxcomp._solvers.toeplitz import Toeplitz

# The solvers in JAX, the fastest first. The dense one serves every case, so the reference is taken
# by name alone.
_ORDER: tuple[Solver, ...] = (Toeplitz(), Semiseparable(), Lattice(), Dense(), Reference())
SOLVERS = {solver.name: solver for solver in _ORDER}
EXACT_UP_TO = 4096  # Up to here the pure functions can afford to fall back on the dense solver.
_WORTH_COMPILING = 768  # For a layout of many trees, a linear solver takes minutes to compile.


def choose(case: Case) -> Solver:
    """The native core where it serves, unless a solver in JAX takes linear time."""
    in_jax = choose_in_jax(case)
    pays = case.n > _WORTH_COMPILING or case.layout.holds_only(case.tree)
    if in_jax.linear and case.care != "subsample" and pays:
        return in_jax
    return Native(elsewhere=in_jax).suited(case) or in_jax


def choose_in_jax(case: Case) -> Solver:
    return next(filter(None, (solver.suited(case) for solver in _ORDER)))
