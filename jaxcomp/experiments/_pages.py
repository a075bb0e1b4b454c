"""A study's plan as JSON, for the web page that runs it and for the analysis afterwards."""

import json
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from jaxcomp._support.files import write_atomically
from jaxcomp.experiments._stimuli import Stimuli, as_points, as_records
from jaxcomp.experiments._tables import read_json, records

FORMAT = 1


class Shown(NamedTuple):
    """What people were shown, as `analyse` takes it."""

    stimuli: Stimuli
    completions: pd.DataFrame | None


def write_plan(
    path: Path,
    experiment: str,
    trials: pd.DataFrame,
    stimuli: Stimuli,
    completions: pd.DataFrame | None,
) -> None:
    functions = {function.pop("stimulus"): function for function in as_records(stimuli)}
    if completions is not None:
        for (name, label), curve in completions.groupby(["stimulus", "completion"], sort=False):
            offered = functions[name].setdefault("completions", {})
            offered[label] = curve[["x", "y"]].to_dict("list")
    lists = [records(own.drop(columns="participant")) for _, own in trials.groupby("participant")]
    content = {"format": FORMAT, "experiment": experiment, "stimuli": functions, "lists": lists}
    write_atomically(path, json.dumps(content).encode())


def read_plan(path: str | Path) -> Shown:
    """The stimuli and completions in a file that `Study.export` wrote.

    Returns:
        Its `stimuli`, and its `completions` or None.

    Examples:
        >>> study.export("plan.json")
        >>> stimuli, completions = ex.read_plan("plan.json")
        >>> ex.analyse("1b", study.trials, stimuli, completions=completions).simulated
        False
    """
    content = read_json(path)
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(
            f"{path} is no plan of format {FORMAT}. Give the plan.json that a simulation wrote, or "
            "the stimuli as a CSV table. If a newer jaxcomp wrote it, upgrade."
        )
    try:
        functions = [own | {"stimulus": name} for name, own in content["stimuli"].items()]
        curves = [
            curve | {"stimulus": own["stimulus"], "completion": label}
            for own in functions
            for label, curve in own.pop("completions", {}).items()
        ]
        stimuli = Stimuli.from_frame(as_points(functions))
        return Shown(stimuli, as_points(curves) if curves else None)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged ({error!r}). Export the study again.") from None
