"""A search as a list of stages, which `infer` scans over and the host runs one at a time."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np
import optax
from jax import lax

from jaxcomp._data.series import SHORT
from jaxcomp._fitting import periods, schedule
from jaxcomp._fitting.descent import slowness
from jaxcomp._fitting.limits import PriorTable
from jaxcomp._fitting.model import SUBSAMPLE, WHOLE, Model, Problem, Trees, as_data
from jaxcomp._fitting.newton import damped_newton
from jaxcomp._fitting.offers import Room, is_mixture
from jaxcomp._fitting.periods import Band
from jaxcomp._fitting.schedule import Draft, Effort, Lineage
from jaxcomp._fitting.step import Round, State, step
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import COMPOSITIONS, SPECTRAL_MIXTURES
from jaxcomp._kernels.layout import Layout, enclosing, pack
from jaxcomp._kernels.prior import NO_PRIOR
from jaxcomp._runtime import devices
from jaxcomp._solvers.chooser import choose
from jaxcomp._solvers.interface import Case
from jaxcomp._solvers.solver import Solver
from jaxcomp._support.numerics import Pytree


class Setting(NamedTuple):
    """What is known of the series before tracing, and how they are to be fitted."""

    priors: PriorTable
    n: int
    cells: int  # see `Case`, as for the next two
    even_noise: bool
    cpu: bool | None
    off_grid: bool  # whether some series may be off that grid, or only near it
    bands: tuple[Band, ...]
    batch: int  # about how many series one device takes at once
    level: bool = False  # whether the mean is integrated out
    optimizer: optax.GradientTransformation | None = None
    seed: int = 0
    whitens: bool = False  # see `Case`

    def case(self, tree: Kernel, layout: Layout) -> Case:
        return Case(
            tree,
            layout,
            self.n,
            self.cells,
            float32=self.priors.float32,
            even_noise=self.even_noise,
            serial=devices.hides_latency(self.n, self.batch),
            whitens=self.whitens,
            exact=False,
            cpu=self.cpu,
        )

    def is_linear(self, tree: Kernel, layout: Layout) -> bool:
        """Whether the tree can be fitted in linear time."""
        return choose(self.case(tree, layout)._replace(cells=0)).linear

    def subsamples(self, trees: Iterable[Kernel], layout: Layout) -> bool:
        return self.n > WHOLE and all(self.is_linear(tree, layout) for tree in trees)

    def model(
        self,
        layout: Layout,
        trees: Sequence[Kernel],
        like: Sequence[Kernel] = (),
        subsample: bool = False,
        slots: int = 0,
    ) -> tuple[Model, Trees]:
        """For some trees, with the solvers of those that they are `like` too, to share programs."""
        # A linear solver is cut to a tree that fills the layout, and then serves its parts too.
        whole = [
            t for t in trees if not like and layout.holds_only(t) and self.is_linear(t, layout)
        ]
        chosen = {t: _solvers(self, (*whole, t)[0], layout, subsample) for t in (*like, *trees)}
        widths = dict(itertools.chain.from_iterable(chosen.values()))
        solvers = sorted(widths, key=lambda solver: solver.name)
        places = [tuple(solvers.index(solver) for solver, _ in chosen[tree]) for tree in trees]
        model = Model(
            layout=layout,
            solvers=tuple(solvers),
            widths=tuple(widths[solver] for solver in solvers),
            cells=self.cells * any(solver.needs_grid for solver in solvers),
            subsample=subsample,
            bands=self.bands,
            optimizer=self.optimizer or damped_newton(),
        )
        return model, as_data(self.priors, layout, trees, places, slots)


@lru_cache(maxsize=1 << 16)
def _solvers(
    setting: Setting, tree: Kernel, layout: Layout, subsample: bool
) -> tuple[tuple[Solver, int], ...]:
    """The solver off a grid and the one on it, each with its width."""
    case = setting.case(tree, layout)
    if subsample:
        case = case._replace(n=SUBSAMPLE, cells=0, care="subsample")
    elif setting.level and setting.n > WHOLE:  # There the likelihoods are computed again.
        case = case._replace(care="descend")
    if setting.cpu is None and choose(case).name == "native":
        case = case._replace(cells=0)  # It finds the grid itself, and what stands in for it cannot.
    cases = case._replace(cells=0) if setting.off_grid else case, case
    return tuple((s := choose(own), devices.width(s.cost(own), setting.batch)) for own in cases)


class Family(NamedTuple):
    """Trees that are searched together, and so start from each other's fits."""

    trees: tuple[Kernel, ...]
    standard: tuple[Kernel, ...]  # the usual list whose layout holds them, if there is one

    def layout(self, columns: int, shared: bool) -> Layout:
        """The smallest or, to be `shared` with other searches, the standard one."""
        like = self.standard if shared else ()
        return enclosing(like or tuple(schedule.relatives(self.trees)), columns)


@lru_cache(maxsize=256)
def families(trees: tuple[Kernel, ...], columns: int) -> tuple[Family, ...]:
    found, rest = [], trees
    for standard in (COMPOSITIONS, SPECTRAL_MIXTURES):
        own = tuple(t for t in rest if pack(enclosing(standard, columns), t) is not None)
        # On several columns an unused socket costs its parameters once for each.
        found.append(Family(own, standard if columns == 1 else ()))
        rest = tuple(tree for tree in rest if tree not in own)
    return tuple(family for family in (*found, Family(rest, ())) if family.trees)


class Stage(NamedTuple):
    model: Model
    trees: Trees
    todo: Round


@lru_cache(maxsize=256)
def searching(
    setting: Setting,
    layout: Layout,
    trees: tuple[Kernel, ...],
    effort: Effort,
    like: tuple[Kernel, ...] = (),
) -> tuple[Stage, ...]:
    """The stages that fit the `lineage_of` some trees, in a program that fits those `like` them."""

    def drafts(lineage: Lineage, effort: Effort) -> tuple[list[Draft], list[Draft]]:
        closing = schedule.closing(lineage, effort, subsample)
        return list(schedule.exploring(lineage, effort)), list(closing)

    lineage = schedule.lineage_of(setting.priors, trees)
    usual = schedule.lineage_of(replace(setting.priors, trees=like, stated=NO_PRIOR), like)
    subsample = setting.subsamples(lineage.trees, layout)
    (early, late), alike = (
        drafts(lineage, effort),
        [drafts(usual, e) for e in schedule.alike(effort)],
    )
    others = [[draft for own in part for draft in own] for part in zip(*alike, strict=True)]
    if not subsample:
        return staged(setting, layout, lineage, early + late, usual.trees, others[0] + others[1])
    early_stages = staged(setting, layout, lineage, early, usual.trees, others[0], subsample=True)
    return early_stages + staged(setting, layout, lineage, late, usual.trees, others[1])


def staged(
    setting: Setting,
    layout: Layout,
    lineage: Lineage,
    drafts: Sequence[Draft],
    like: Sequence[Kernel] = (),
    others: Sequence[Draft] = (),
    subsample: bool = False,
) -> tuple[Stage, ...]:
    """Rounds of one program, which also has room for the `others`."""
    room = Room(max(len(lineage.trees), len(like)), layout.parameters, layout.columns, 0, ())
    room = room.holding((draft.offers, draft.starts) for draft in (*drafts, *others))
    model, trees = setting.model(layout, lineage.trees, like, subsample, room.slots)
    # The components of a mixture take longer to settle among themselves.
    extra = 2 * all(map(is_mixture, lineage.trees))
    racers = max(draft.race.tried for draft in (*drafts, *others))
    racers += 2 * any(map(is_mixture, (*lineage.trees, *like)))
    stages = []
    for number, draft in enumerate(drafts):
        race, slower = draft.race, slowness(setting.optimizer)
        race = race._replace(
            tried=race.tried + extra * (race.tried > 1),
            trial_steps=(race.trial_steps + 3 * bool(extra)) * slower,
            margin=race.margin + extra,
            tolerance=min(race.tolerance, 0.02) if extra else race.tolerance,
            steps=race.steps * slower,
        )
        todo = schedule.shaped(draft._replace(race=race), room, [setting.seed, number])
        stages.append(Stage(model.racing(racers), trees, typed(todo, setting.priors.float32)))
    return tuple(stages)


def typed(todo: Round, float32: bool) -> Round:
    """With arrays of one dtype for each field, so that all rounds share a program."""
    real = np.float32 if float32 else np.float64
    kinds = {float: real, int: np.int32, bool: np.bool_}

    def cast(given: Pytree) -> Pytree:
        usual = type(given)._field_defaults
        return given._replace(**{k: kinds[type(v)](getattr(given, k)) for k, v in usual.items()})

    return cast(todo._replace(race=cast(todo.race), dice=todo.dice.astype(real)))


def run(stages: Sequence[Stage], problem: Problem, state: State) -> State:
    """All the stages, traced once for each model."""
    for model, group in itertools.groupby(stages, lambda stage: stage.model):
        _, trees, rounds = zip(*group, strict=True)

        def advance(
            state: State, todo: Round, model: Model = model, own: Trees = trees[0]
        ) -> Pytree:
            return step(model, problem, own, todo, state), None

        state = lax.scan(advance, state, jax.tree.map(lambda *parts: np.stack(parts), *rounds))[0]
    return state


def traced_setting(priors: PriorTable, n: int, even_noise: bool) -> Setting:
    """For a series whose x may not be known until the program runs."""
    cells = n if n > SHORT and priors.columns == 1 else 0
    cpu = None if jax.default_backend() == "cpu" else False
    return Setting(priors, n, cells, even_noise, cpu, True, periods.bands(n), batch=512)
