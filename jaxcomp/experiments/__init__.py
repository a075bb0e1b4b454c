"""The function-learning experiments of Schulz et al.: stimuli, observers, simulation, analysis.

Importing this loads pandas.

The examples here take these names as given, besides those of `jaxcomp`.

Examples:
    >>> from jaxcomp import experiments as ex
    >>> stimuli = ex.draw([LIN, PER], np.arange(20) / 2)
    >>> observers = ex.Observers(compositions=[LIN, PER], mixtures=[jc.SM(1)], effort="low")
    >>> study = ex.simulate("1b", quick=True)
    >>> drawings = ex.simulate_people(12, 6, trees=[LIN, RBF, PER])[0]
    >>> people = ex.fit_people(ex.simulate_people(12, 6, trees=[LIN, RBF, PER])[0], [LIN, RBF, PER])
"""

from jaxcomp.experiments._choice import barker, barker_chain, luce
from jaxcomp.experiments._drawings import bezier, drawing_distance
from jaxcomp.experiments._families import FAMILIES, NULLS
from jaxcomp.experiments._measures import forecastability, wavelet_distance
from jaxcomp.experiments._observers import Observers
from jaxcomp.experiments._pages import read_plan
from jaxcomp.experiments._people.people import People, fit_people
from jaxcomp.experiments._people.simulation import simulate_people
from jaxcomp.experiments._planning import power, recover_families, recover_structures, sensitivity
from jaxcomp.experiments._prior import draw, match, matched_set
from jaxcomp.experiments._report import Study
from jaxcomp.experiments._responses import read_responses
from jaxcomp.experiments._rivals import discriminate
from jaxcomp.experiments._run import analyse, simulate
from jaxcomp.experiments._statistics import point_biserial, rank_correlation, regress
from jaxcomp.experiments._stimuli import Stimuli

__all__ = [
    "FAMILIES",
    "NULLS",
    "Observers",
    "People",
    "Stimuli",
    "Study",
    "analyse",
    "barker",
    "barker_chain",
    "bezier",
    "discriminate",
    "draw",
    "drawing_distance",
    "fit_people",
    "forecastability",
    "luce",
    "match",
    "matched_set",
    "point_biserial",
    "power",
    "rank_correlation",
    "read_plan",
    "read_responses",
    "recover_families",
    "recover_structures",
    "regress",
    "sensitivity",
    "simulate",
    "simulate_people",
    "wavelet_distance",
]
