"""Fits of the open search's trees, in its one layout, where each series has trees of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import jax
import numpy as np

from jaxcomp._fitting import plan, schedule
from jaxcomp._fitting.descent import Outcome
from jaxcomp._fitting.moves import GUESSES, MOVES
from jaxcomp._fitting.offers import Offer, Room, along, itself
from jaxcomp._fitting.plan import Setting, Stage
from jaxcomp._fitting.schedule import Draft
from jaxcomp._fitting.step import Race
from jaxcomp._grammar.trees import Kernel
from jaxcomp._kernels.base import LIN, RBF, WN
from jaxcomp._search import stepping
from jaxcomp._search.chunks import Chunk
from jaxcomp._search.space import Space, space_of
from jaxcomp._search.tasks import Task

# The shapes of the one program that serves most of the open search.
_SLOTS = 80  # Their number is this times a power of two.
_SCANS = 4
_ENTRANTS = 10
_OFFERS = (
    ("guess", 1, GUESSES),
    ("inherit", 1, 1),
    ("overtone", 2, MOVES["overtone"].starts),
    ("pair", 2, 2),
    ("peak", 1, 9),
)


def usual_room(space: Space, trees: int) -> Room:
    slots = _SLOTS << ((trees - 1) // _SLOTS).bit_length()
    return Room(slots, space.layout.parameters, space.layout.columns, _SCANS, _OFFERS)


def stays(trees: Sequence[Kernel], columns: int) -> list[Offer]:
    return [along("inherit", itself(tree), columns, k, k) for k, tree in enumerate(trees)]


def stage(
    setting: Setting,
    space: Space,
    trees: Sequence[Kernel],
    draft: Draft,
    room: Room,
    subsample: bool,
) -> Stage:
    """For one series."""
    # One tree of each solver, so that every list of trees has the same model.
    model, data = setting.model(space.layout, trees, (WN, LIN * RBF), subsample, room.slots)
    model = replace(model, entrants=max(_ENTRANTS, draft.race.trees_tried))
    todo = schedule.shaped(draft, room, [setting.seed])
    return Stage(model, data, plan.typed(todo, setting.priors.float32))


def stacked(stages: Sequence[Stage]) -> Stage:
    arrays = jax.tree.map(lambda *parts: np.stack(parts), *(own[1:] for own in stages))
    return Stage(stages[0].model, *arrays)


def refitted(
    chunk: Chunk, tasks: Sequence[Task], steps: int, tolerance: float, exact: bool = True
) -> list[Outcome]:
    """The descents (series,) from each task's one start."""
    settings, slots = chunk.settings, []
    trees: list[list[Kernel]] = [[] for _ in range(chunk.capacity)]
    for task in tasks:
        slots.append(np.array([len(trees[row]) for row in task.rows]))
        for row in task.rows:
            trees[row].append(task.tree)
    space = space_of(settings.kernels, settings.max_depth, chunk.columns)
    room = usual_room(space, max(1, *map(len, trees)))
    theta = np.full((len(chunk.rows), room.slots, room.parameters), np.nan)
    for task, own in zip(tasks, slots, strict=True):
        theta[task.rows, own] = stepping.widened(task.theta[:, 0], room.parameters)
    race = Race(tried=1, steps=steps, tolerance=tolerance, trees_tried=_ENTRANTS)
    drafts = (Draft(stays(own, chunk.columns), race, {}, {"exact": exact}) for own in trees)
    todo = stacked(
        [
            stage(chunk.setting, space, own or [WN], draft, room, subsample=False)
            for own, draft in zip(trees, drafts, strict=True)
        ]
    )
    state, waiting = stepping.start(chunk, theta), (~np.isnan(theta).any(-1)).sum(1).max()
    # Only so many race at once. Those that have raced are priced out of the next step.
    for _ in range(0, waiting, _ENTRANTS):
        state = jax.device_get(stepping.advance(chunk, todo, state))
        state = state._replace(prices=np.where(state.fits.loss < np.inf, np.inf, state.prices))
    return [
        stepping.unpadded(state.fits, task.tree, task.rows, own, chunk.columns)
        for task, own in zip(tasks, slots, strict=True)
    ]


def completed(
    chunk: Chunk, drafts: Mapping[Kernel, Outcome], finalists: int, race: Race
) -> dict[Kernel, Outcome]:
    """The best fits to each series' subsample, on all its points. The others' losses are inf."""
    costs = np.array([fit.loss + fit.theta.shape[1] for fit in drafts.values()])
    tasks = [
        Task(tree, chunk.rows, np.where(chosen[:, None], fit.theta, np.nan)[:, None])
        for (tree, fit), chosen in zip(
            drafts.items(), costs.argsort(0).argsort(0) < finalists, strict=True
        )
    ]
    return dict(zip(drafts, refitted(chunk, tasks, race.steps, race.tolerance), strict=True))


def quickly(
    chunk: Chunk, trees: Sequence[Kernel], warm: Mapping[Kernel, np.ndarray] | None = None
) -> dict[Kernel, Outcome]:
    """Rough fits of a few trees and all their relatives. `warm` are theirs to like points."""
    found: dict[Kernel, Outcome] = {}
    for layout, like in dict.fromkeys(map(chunk.program, trees)):
        own = schedule.relatives([tree for tree in trees if chunk.program(tree)[0] == layout])
        effort = schedule.AGAIN if warm else schedule.QUICK
        search = stepping.Search(chunk, layout, tuple(own), effort, like, warm or {})
        # The open search has a program for all the points already, and those compile slowly.
        if chunk.settings.method == "discover" and search.stages[0].model.subsample:
            search.run(search.exploring)
            found |= completed(chunk, dict(search.fits()), 1, effort.closing)
        else:
            search.run(search.stages)
            found |= dict(search.fits())
    return found
