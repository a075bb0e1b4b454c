"""The outcome of a simulation or of an analysis, as tables, text, JSON, a figure and files."""

import json
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from jaxcomp._support.files import replacing_own, write_atomically
from jaxcomp._support.text import printable
from jaxcomp.experiments import _findings, _formats, _pages
from jaxcomp.experiments._comparison import Comparison
from jaxcomp.experiments._panels import beside_published, family_leads, new_figure
from jaxcomp.experiments._session import Session
from jaxcomp.experiments._stimuli import Stimuli
from jaxcomp.experiments._study import Predictions
from jaxcomp.experiments._tables import records, write_csv

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TIE = 1e-9  # Nats a trial.

FILES = (
    *("trials.csv", "stimuli.csv", "completions.csv", "participants.csv"),
    *("summary.txt", "summary.json", "plan.json", "figure.png"),
)


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """An experiment's responses, simulated or observed, and their analysis.

    `trials` has a row per trial, with each family's prediction. `figures` holds the paper's
    measures on these responses, and `findings` the contrasts of them that the paper found to be
    positive: each has an `estimate` and a 95% interval over participants (`lower`, `upper`).
    Findings also have one over stimuli (`stimuli_lower`, `stimuli_upper`).
    `comparison` is None for experiment 6, which has no model.

    Examples:
        >>> list(study.figures), study.trials["participant"].nunique()
        (['estimate', 'lower', 'upper'], 6)
    """

    experiment: str
    simulated: bool
    settings: dict[str, Any]
    trials: pd.DataFrame
    stimuli: Stimuli | None
    figures: pd.DataFrame
    findings: pd.DataFrame
    regressions: dict[str, pd.DataFrame]
    comparison: Comparison | None
    n_fits: int
    seconds: float
    _predictions: Predictions = field(repr=False)
    _session: Session = field(repr=False)
    _designed: tuple[str, ...] = field(repr=False)  # The columns that came before any response.

    @property
    def published(self) -> dict[str, float]:
        """The figures that Schulz et al. report for their participants.

        Examples:
            >>> set(study.published) <= set(study.figures.index)
            True
        """
        return dict(self._session.design.published)

    @property
    def completions(self) -> pd.DataFrame | None:
        """In experiments 1 and 2, the curves to offer, with a row per point.

        Examples:
            >>> {"stimulus", "x", "y"} <= set(study.completions)
            True
        """
        return self._predictions.completions

    @property
    def agreement(self) -> dict[str, str]:
        """For each finding of the paper: "agrees" or "disagrees" if its intervals exclude zero.

        Examples:
            >>> set(study.agreement.values()) <= {"agrees", "disagrees", "not shown"}
            True
        """
        return dict(zip(self.findings.index, _findings.verdicts(self.findings), strict=True))

    @property
    def by_construction(self) -> tuple[str, ...]:
        """The findings that this simulated observer is built to show, whatever people do.

        Examples:
            >>> study.by_construction
            ('The compositional completion is chosen most.',)
        """
        design, observer = self._session.design, self.settings.get("observer")
        return _findings.by_construction(design, observer) if self.simulated else ()

    @property
    def balance(self) -> pd.DataFrame | None:
        """`Stimuli.balance` of the functions in the trials, if they are of both kinds.

        Examples:
            >>> study.balance is None  # All of this study's are spectral.
            True
        """
        if self.stimuli is None or "kind" not in self.stimuli.labels:
            return None
        named = self.trials.filter(["stimulus", "probe"]).iloc[:, :1].astype(str)
        used = self.stimuli.labels["stimulus"].isin(named.to_numpy().ravel()).to_numpy()
        table = (self.stimuli[used] if used.any() else self.stimuli).balance()
        return table if "ratio" in table else None

    def table(self) -> pd.DataFrame:
        """The figures beside the published ones.

        Returns:
            A DataFrame with a row for each figure.

        Examples:
            >>> list(study.table())
            ['simulated', 'lower', 'upper', 'published']
        """
        table = self.figures.rename(columns={"estimate": self._source})
        table = table.reindex(list(dict.fromkeys([*self.published, *table.index])))
        return table.assign(published=pd.Series(self.published, dtype=float))

    def __repr__(self) -> str:
        design = self._session.design
        lines = [self._title, self._subtitle]
        if self.simulated:
            lines.append(textwrap.fill(f"Response model: {design.response_model}", 100))
        lines += ["", _text(self.table())]
        if not design.same_units:
            lines.append("The published figures have a unit of their own: compare only ratios.")
        whose = "The published findings" if self.published else "Hypotheses"
        over = " and over stimuli" * bool(self.findings["stimuli_lower"].notna().any())
        lines += ["", f"{whose}, against 95% intervals over participants{over}:"]
        for claim, verdict in self.agreement.items():
            built = claim in self.by_construction and verdict == "agrees"
            lines.append(f"  {verdict:9}  {claim}" + " (by construction)" * built)
        if (balance := self.balance) is not None:
            lines += ["", "The balance of the stimuli:", _text(balance)]
        for name, regression in self.regressions.items():
            lines += ["", f"Regression of {name}, with 95% intervals:", _text(regression)]
        if found := self.comparison:
            verdict = "beyond its interval" if found.decisive else "but not beyond its interval"
            sort = "null model" if found.winner in design.nulls else "family"
            best = f"The {printable(found.winner)} {sort} predicts the responses best, {verdict}."
            lines += [
                "",
                best if found.overall["lead"].iloc[0] > _TIE else "The best models tie.",
                "lead: held-out log likelihood per trial over the best other model. "
                "share: of participants.",
                _text(found.overall.set_index("family").rename(printable).rename_axis(None)),
                "",
                f"{self.n_fits:,} fits, {self.seconds:.1f} s in all, "
                f"{self.n_fits / self.seconds:,.0f} fits a second.",
            ]
        return "\n".join(lines)

    def by_participant(self) -> str:
        """Each participant's best family and its lead, as text.

        Returns:
            A heading and a table, ready to print.

        Examples:
            >>> print(study.by_participant())
            Each participant's best family:
            ...
        """
        if self.comparison is None:
            return "This experiment has no process model, so there are no families to compare."
        each = self.comparison.participants
        best = each.loc[each.groupby("participant", sort=False)["lead"].idxmax()]
        best["family"] = best["family"].where(best["lead"] > _TIE, "(a tie)")
        best.index = [printable(str(name)) for name in best.pop("participant")]
        return f"Each participant's best family:\n{_text(best)}"

    def to_dict(self, trials: bool = True) -> dict[str, Any]:
        """Plain JSON values. `simulated` (or `observed`) has the keys of `published`.

        Returns:
            What `jaxcomp simulate --json` prints, without the table of trials if `trials` is false.

        Examples:
            >>> summary = study.to_dict(trials=False)
            >>> list(summary["simulated"]) == list(summary["published"])
            True
        """
        (figures, lower, upper), balance = records(self.figures.T), self.balance
        content = {
            "experiment": self.experiment,
            "title": self._session.design.title,
            "settings": self.settings,
            "n_fits": self.n_fits,
            "seconds": self.seconds,
            self._source: {name: figures.pop(name) for name in self.published},
            "published": self.published,
            f"other_{self._source}": figures,
            "intervals": {name: [lower[name], upper[name]] for name in lower},
            "findings": records(self.findings.reset_index(names="finding")),
            "agreement": self.agreement,
            "by_construction": list(self.by_construction),
            "balance": None if balance is None else records(balance.reset_index(names="measure")),
            "regressions": {
                name: records(table.reset_index(names="term"))
                for name, table in self.regressions.items()
            },
            "families": self.comparison and records(self.comparison.overall),
            "participants": self.comparison and records(self.comparison.participants),
        }
        return content | ({"trials": records(self.trials)} if trials else {})

    def plot(self) -> "Figure":
        """The experiment's own panel, the figures beside the published ones, and the families.

        Returns:
            A matplotlib figure.

        Examples:
            >>> study.plot().savefig("study.png")
        """
        figure = new_figure(15 if self.comparison else 10.5, 4.6)
        figure.suptitle(f"{self._title}\n{self._subtitle}", parse_math=False)
        own, beside, *families = figure.subfigures(1, 3 if self.comparison else 2, squeeze=False)[0]
        design = self._session.design
        stimuli: Any = self.stimuli  # None only where the design needs none.
        design.plot(own.subplots(), self.trials, stimuli, self._predictions)
        # Figures whose names start alike share a unit, and so an axis.
        table = self.table().loc[list(self.published or self.figures.index)]
        groups = table.groupby(lambda name: name.rsplit("_", 1)[0].split("_set")[0], sort=False)
        axes = beside.subplots(len(groups), squeeze=False, height_ratios=groups.size())[:, 0]
        for ax, (_, group) in zip(axes, groups, strict=True):
            beside_published(ax, group, relative=not design.same_units)
        axes[0].legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        if self.comparison:
            family_leads(families[0].subplots(), self.comparison)
        return figure

    def export(self, path: str | Path) -> None:
        """Write each participant's list of trials, the stimuli and any completions, as JSON.

        It holds no simulated response. A web page can load it, and `read_plan` reads it back.

        Examples:
            >>> study.export("plan.json")
            >>> ex.read_plan("plan.json").stimuli
            <8 stimuli of up to 51 points>
        """
        if not self.simulated or self.stimuli is None:
            raise ValueError("These are people's responses. Export the plan of a `simulate`.")
        trials = self._session.design.planned(self.trials, self._designed)
        _pages.write_plan(Path(path), self.experiment, trials, self.stimuli, self.completions)

    def save(self, folder: str | Path) -> None:
        """Write the tables as CSV, the summary as text and JSON, the figure and any plan.

        It replaces only files that it wrote, and that have not changed since.

        Examples:
            >>> import os
            >>> study.save("run")
            >>> {"trials.csv", "summary.json", "figure.png"} <= set(os.listdir("run"))
            True
        """
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        tables = {
            "trials": self.trials,
            "completions": self.completions,
            "participants": self.comparison and self.comparison.participants,
        }
        with replacing_own(*(folder / name for name in FILES)):
            for name, table in tables.items():
                if table is not None:
                    write_csv(table, folder / f"{name}.csv")
            if self.stimuli:
                self.stimuli.save(folder / "stimuli.csv")
            write_atomically(folder / "summary.txt", f"{self}\n".encode())
            summary = json.dumps({_formats.KEY: _formats.VERSION} | self.to_dict(False), indent=1)
            write_atomically(folder / "summary.json", summary.encode())
            if self.simulated:
                self.export(folder / "plan.json")
            self.plot().savefig(folder / "figure.png")

    @property
    def _source(self) -> str:
        return "simulated" if self.simulated else "observed"

    @property
    def _title(self) -> str:
        return f"Experiment {self.experiment}: {self._session.design.title}"

    @property
    def _subtitle(self) -> str:
        people = self.trials["participant"].nunique()
        text = f"{len(self.trials):,} {self._source} trials of {people} participant"
        text += "s" * (people > 1)
        if self.simulated:
            observer = self.settings["observer"]
            text += f" ({observer} observer" if observer else " (an assumed response model"
            text += f", noise {self.settings['noise']:g})"
        return printable(text)


def _text(table: pd.DataFrame) -> str:
    return table.to_string(na_rep="-", float_format=lambda value: f"{value:.3f}")
