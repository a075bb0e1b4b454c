"""The experiments of Schulz et al., by the paper's numbers, and three that it proposes."""

from jaxcomp.experiments._designs.chains import Chains, RealChains
from jaxcomp.experiments._designs.change import Change
from jaxcomp.experiments._designs.choosing import Active, Bandit
from jaxcomp.experiments._designs.completion import Completion, SpectralCompletion
from jaxcomp.experiments._designs.diagnostic import Diagnostic
from jaxcomp.experiments._designs.drawing import Drawing
from jaxcomp.experiments._designs.learning import Learning
from jaxcomp.experiments._designs.numerosity import Numerosity
from jaxcomp.experiments._designs.predictability import Predictability
from jaxcomp.experiments._designs.recognition import Recognition
from jaxcomp.experiments._study import Experiment

DESIGNS: dict[str, Experiment] = {
    "1a": Completion(),
    "1b": SpectralCompletion(),
    "2a": Chains(),
    "2b": RealChains(),
    "3": Drawing(),
    "4": Predictability(),
    "5": Learning(),
    "6": Numerosity(),
    "7": Change(),
    "8": Recognition(),
    "active": Active(),
    "bandit": Bandit(),
    "diagnostic": Diagnostic(),
}


def find_design(name: str | int) -> Experiment:
    """The experiment with this number or name."""
    if str(name).lower() not in DESIGNS:
        raise ValueError(f"There is no experiment {name!r}. Choose from {', '.join(DESIGNS)}.")
    return DESIGNS[str(name).lower()]
