import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import jaxcomp as jc
from jaxcomp import experiments as ex
from jaxcomp.experiments._designs import DESIGNS
from jaxcomp.experiments._prior import Ranges
from jaxcomp.experiments._study import Plan
from jaxcomp.experiments._tables import read_table

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("few_draws")]

MODELLED = [name for name in DESIGNS if name != "6"]
PUBLISHED = [name for name, design in DESIGNS.items() if design.published]


def full_design(name, **changes):
    settings = {"participants": DESIGNS[name].participants, "stimuli": None, "lists": 1} | changes
    plan = Plan(quick=False, prior=Ranges(), rng=np.random.default_rng(0), **settings)
    return DESIGNS[name].design(plan)


@pytest.fixture(scope="module")
def matched():
    return ex.matched_set(pool=200)


@pytest.mark.parametrize("name", DESIGNS)
def test_saved_tables_give_the_same_analysis(quick, name, tmp_path):
    study = quick(name)
    study.save(tmp_path)
    assert (tmp_path / "figure.png").stat().st_size > 10_000
    assert "simulated" in (tmp_path / "summary.txt").read_text()
    content = json.loads(json.dumps(study.to_dict(), allow_nan=False))
    assert content["simulated"].keys() == content["published"].keys()
    assert len(content["trials"]) == len(study.trials)

    # People's tables have no model columns, and their rows come in any order.
    needed = ["participant", *DESIGNS[name].columns, "versus", "kernel"]
    responses = read_table(tmp_path / "trials.csv").filter(needed).sample(frac=1, random_state=0)
    again = ex.analyse(name, responses, ex.Stimuli.from_frame(read_table(tmp_path / "stimuli.csv")))
    pd.testing.assert_frame_equal(again.figures, study.figures, atol=1e-3)
    assert "observed" in again.to_dict() and "simulated" not in str(again)
    if name in MODELLED:
        pd.testing.assert_frame_equal(again.comparison.overall, study.comparison.overall, atol=1e-2)


@pytest.mark.parametrize("name", [name for name in MODELLED if name not in ("7", "8")])
def test_the_analysis_recovers_the_generating_family(quick, name):
    found = ex.recover_families(quick(name), participants=24, noise=0.1, repeats=1)
    assert len(found.draws) == 4 and found.accuracy == 1


def test_7_recovers_the_rich_families_and_cannot_be_sure_of_rbf():
    """Through the noise of storage a smooth curve is recalled much as the others recall it."""
    study = ex.simulate("7", stimuli=ex.matched_set(np.arange(50) / 5, 12, 100), participants=20)
    draws = ex.recover_families(study, participants=600, noise=0.1, repeats=1).draws
    sure = draws[draws["decisive"]]
    assert sure["found"].tolist() == sure["generating"].tolist()
    assert set(sure["found"]) >= {"compositional", "spectral", "linear"}


def test_8_cannot_tell_the_families_apart_and_does_not_claim_to(quick):
    """Its errors come from the noise of storage, which all families suffer and nobody sees."""
    draws = ex.recover_families(quick("8"), participants=24, noise=0.1, repeats=3).draws
    right = draws["found"] == draws["generating"]
    assert (right & draws["decisive"]).mean() < 0.5 and (~right & draws["decisive"]).sum() <= 1


def test_a_finding_supports_a_family_only_if_its_rivals_fail(quick):
    study = ex.simulate("1a", quick=True, participants=30)
    found = ex.discriminate(study)
    table = found.table.set_index("model")
    assert list(table.index) == [*ex.FAMILIES, *ex.NULLS]
    assert table["by_construction"].tolist() == [True] + [False] * 6
    assert table.loc[["compositional", "rbf"], "verdict"].tolist() == ["agrees", "disagrees"]
    claim, made = table["finding"].iloc[0], type(found)
    rivals = found.table[found.table["model"].isin(["compositional", "rbf"])]
    assert made("1a", rivals).supports == {claim: "compositional"}
    assert made("1a", rivals.assign(verdict="agrees")).supports == {claim: None}
    assert made("1a", rivals.assign(stimuli_upper=2.0)).supports == {claim: None}
    assert "agrees (by construction)" in str(found)
    assert ex.simulate("1a", observer="rbf", quick=True).by_construction == ()


@pytest.mark.parametrize("name", ["3", "4", "5", "7", "8", "bandit"])
def test_a_null_can_respond(name):
    settings = {"storage_noise": 0} if name in ("7", "8") else {}
    study = ex.simulate(name, observer="lines", noise=0.01, quick=True, **settings)
    if settings:  # With nothing forgotten, the distance between displays is all but enough.
        assert study.trials["correct"].mean() > 0.8
    else:
        assert study.comparison.winner == "lines"


def test_stimuli_are_a_sample_too(quick):
    """All see each function once, so the jackknife must give the t interval of their means."""
    study = quick("1b")
    means = study.trials.assign(lead=2 * (study.trials["choice"] == "compositional") - 1)
    expected = stats.ttest_1samp(means.groupby("stimulus")["lead"].mean(), 0).confidence_interval()
    np.testing.assert_allclose(study.findings[["stimuli_lower", "stimuli_upper"]].iloc[0], expected)
    # Many people who agree about each function add no functions.
    trials = ex.simulate("1b", quick=True, participants=40).trials
    choice = np.where(trials["stimulus"] <= "5", "compositional", "spectral")
    found = ex.analyse("1b", trials.assign(choice=choice), study.stimuli)
    assert found.findings["lower"].item() > 0 and list(found.agreement.values()) == ["not shown"]


def test_each_participant_answers_by_their_own_prior(quick):
    lines, waves = (jc.Prior(trees={tree: 1e300}) for tree in ("LIN", "PER"))
    study = ex.simulate("5", quick=True, noise=0, population=[lines, waves])
    trials = study.trials
    assert trials.groupby("participant")["prior"].first().tolist() == [1, 2] * 3
    gaps = (trials["response"] - trials["prediction_linear"]).abs().groupby(trials["prior"]).mean()
    assert gaps[1] < 1e-6 and gaps[2] > 1
    pd.testing.assert_series_equal(
        trials["prediction_compositional"], quick("5").trials["prediction_compositional"]
    )
    best = study.comparison.participants.query("lead > 0").set_index("participant")["family"]
    assert (best == "linear").tolist() == [True, False] * 3
    linear = ex.simulate("5", quick=True, population=[lines])
    assert ex.power(linear, [12], [12], noise=0.05, repeats=2).loc[(12, 12), "compositional"] == 0


def test_the_power_of_a_contrast_is_that_of_its_test(quick):
    study, sizes = quick("6"), {"participants": [8], "trials": [8], "repeats": 20}
    assert ex.power(study, contrast="error_spectral", **sizes).to_numpy().item() < 0.2
    table = ex.power(study, contrast=lambda figures: figures["error_spectral"] + 3, **sizes)
    assert table.to_numpy().item() == 1
    assert ex.power(quick("1b"), [20], [8], repeats=3, contrast=1).to_numpy().item() == 1
    with pytest.raises(ValueError, match="1, Larger numbers"):
        ex.power(study, contrast="height")
    with pytest.raises(ValueError, match="a proportion against chance"):
        ex.power(quick("1b"), contrast="chosen_spectral")


@pytest.mark.parametrize(("name", "null"), [("5", "last"), ("5", "lines"), ("diagnostic", "mean")])
def test_a_null_wins_where_people_follow_it(quick, name, null):
    trials = quick(name).trials
    response = np.random.default_rng(0).normal(trials[f"prediction_{null}"], 0.01)
    found = ex.analyse(name, trials.assign(response=response), quick(name).stimuli)
    assert found.comparison.winner == null and f"The {null} null model" in str(found)


@pytest.mark.parametrize("name", ["7", "8"])
def test_errors_come_from_the_noise_of_storage(name):
    exact, noisy = (
        ex.simulate(name, quick=True, noise=0, storage_noise=noise).trials for noise in (0, 3)
    )
    assert exact["correct"].mean() > 0.95 and noisy["correct"].mean() < 0.8


def test_7_regresses_on_both_models_at_once(quick):
    trials = quick("7").trials
    table = 100 * trials[["p_changed_compositional", "p_changed_spectral"]]
    fit = sm.Logit(trials["response"] == "changed", sm.add_constant(table)).fit(disp=False)
    weights = quick("7").figures.loc[["weight_compositional", "weight_spectral"], "estimate"]
    np.testing.assert_allclose(weights, fit.params[1:], rtol=1e-4)


def test_choosers_take_their_own_best_option_and_regret_is_what_they_missed():
    study = ex.simulate("bandit", observer="rbf", noise=0, quick=True)
    np.testing.assert_allclose(study.trials["shortfall_rbf"], 0, atol=1e-9)
    assert study.trials["shortfall_spectral"].max() > 0.01
    best = study.trials["stimulus"].map(study.stimuli.to_frame().groupby("stimulus")["y"].max())
    np.testing.assert_allclose(study.trials["regret"], best - study.trials["y"])


def test_chosen_stimuli_part_the_rivals_more_and_decide_sooner(quick):
    trials = quick("diagnostic").trials
    gap = (trials["prediction_compositional"] - trials["prediction_spectral"]).abs()
    assert gap[trials["order"] == "chosen"].min() > gap[trials["order"] == "random"].median()
    assert quick("diagnostic").figures.loc["trials_saved", "estimate"] > 1


def test_sensitivity_gives_each_findings_verdict_at_each_setting(quick):
    table = ex.sensitivity("1a", {"noise": [1], "observer": {"smooth": "rbf"}}, quick=True)
    assert table["value"].tolist() == ["", "1", "smooth"] and table["by_construction"].tolist() == [
        True,
        True,
        False,
    ]
    assert table["verdict"].tolist() == ["agrees", "not shown", "disagrees"]
    assert table["estimate"][0] == quick("1a").findings["estimate"].iloc[0]
    assert "(by construction)" in str(quick("1a"))


def test_the_observer_changes_the_responses_and_not_the_stimuli(quick):
    study = ex.simulate("1a", observer="rbf", noise=0, participants=8, quick=True)
    np.testing.assert_array_equal(study.stimuli.y, quick("1a").stimuli.y)
    assert study.trials["participant"].nunique() == 8
    assert study.comparison.winner == "rbf"
    assert set(study.agreement.values()) == {"disagrees"} and "disagrees" in str(study)


def test_a_model_blind_to_the_function_shows_none_of_the_findings_of_6():
    study = ex.simulate("6", quick=True, participants=12)
    assert set(study.agreement.values()) == {"not shown"}
    # Everyone has as many trials, so the jackknife must give the t interval of their means.
    means = study.trials.query("kind == 'spectral'").groupby("participant")["error"].mean()
    expected = stats.ttest_1samp(means, 0).confidence_interval()
    np.testing.assert_allclose(study.figures.loc["error_spectral"], [means.mean(), *expected])


def test_completions_do_not_depend_on_the_other_stimuli_or_on_units(quick):
    study = quick("1a")
    pixels = ex.Stimuli(study.stimuli.x, 300 + 128 * study.stimuli.y, study.stimuli.labels)
    found = ex.analyse("1a", study.trials.query("stimulus == '2'"), pixels, baseline=300)
    expected = study.completions.query("stimulus == '2' and completion == 'rbf'")["y"]
    found = found.completions.query("completion == 'rbf'")["y"]
    np.testing.assert_allclose(found, 300 + 128 * expected, atol=0.1)


def test_the_last_five_steps_of_a_chain_count(quick):
    study = quick("2a")
    late = study.trials.query("step > 25")
    expected = (late["choice"] == late["kernel"]).mean()
    assert study.figures.loc["share_true", "estimate"] == pytest.approx(expected)
    unnamed = ex.analyse("2a", study.trials.assign(kernel=np.nan), study.stimuli)
    assert list(unnamed.agreement) == ["Choices follow the posterior."]


def test_power_grows_with_the_study_and_is_absent_from_guesses(quick):
    table = ex.power(quick("1a"), [3, 30], [8], noise=0.6, repeats=8)
    assert table.loc[30, 8].mean() > table.loc[3, 8].mean() + 0.3
    assert ex.power(quick("1a"), [30], [8], noise=1, repeats=8).mean(axis=None) < 0.15


def test_each_distinct_stimulus_is_fitted_once(quick):
    assert quick("1a").n_fits == quick("3").n_fits == 8 * 19
    assert quick("2b").n_fits == 2 * (10 + 6)
    assert quick("6").n_fits == 0 and "assum" in str(quick("6"))


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_claims_are_true_of_the_published_figures(quick, name):
    design = DESIGNS[name]
    untabulated = {"share_true": 1, "share_best_other": 0}
    untabulated |= {"correlation_compositional": 1, "correlation_rbf": 0}
    assert all(contrast(untabulated | design.published) > 0 for contrast in design.claims.values())
    assert quick(name).agreement.keys() == design.claims.keys()


@pytest.mark.parametrize(
    ("name", "people", "trials"),
    [
        *[("1a", 52, 20), ("1b", 65, 20), ("2a", 51, 240), ("2b", 51, 60), ("3", 36, 50)],
        *[("4", 50, 60), ("5", 46, 80), ("6", 91, 40), ("7", 80, 40), ("8", 110, 15)],
    ],
)
def test_full_sizes(matched, name, people, trials):
    table, _ = full_design(name, stimuli=matched if name >= "4" else None)
    assert table["participant"].value_counts().tolist() == [trials] * people


def test_pairs_in_4_have_equal_n_and_unlike_kinds(matched):
    trials, stimuli = full_design("4", stimuli=matched, lists=2)
    shown = stimuli.to_frame().groupby("stimulus").agg(n=("x", "size"), kind=("kind", "first"))
    pairs = trials[trials["task"] == "compare"]
    assert set(trials["n"]) == {50, 60, 70, 80, 90, 100}
    np.testing.assert_array_equal(shown.loc[trials["stimulus"], "n"], trials["n"])
    np.testing.assert_array_equal(shown.loc[pairs["versus"], "n"], pairs["n"])
    assert (shown.loc[pairs["versus"], "kind"].to_numpy() != pairs["kind"]).all()
    lists = trials.groupby(trials["participant"] % 2)["stimulus"].agg(set)
    assert not lists[0] & lists[1]


def test_changes_in_7_swap_two_to_five_heights(quick):
    trials, stimuli = quick("7").trials, quick("7").stimuli
    heights = dict(zip(stimuli.names, stimuli.y, strict=True))
    for row in trials.itertuples():
        first, second = heights[row.stimulus], heights[row.probe]
        np.testing.assert_array_equal(np.sort(first), np.sort(second))
        assert (first != second).sum() in ([2, 3, 4, 5] if row.truth == "changed" else [0])
    assert (trials["truth"] == "changed").mean() == 0.5


def test_probes_in_8_are_old_half_of_the_time(quick):
    trials = quick("8").trials
    assert all((row.probe in row.studied) == (row.truth == "old") for row in trials.itertuples())
    assert (trials["truth"] == "old").mean() == 0.5
    assert (pd.crosstab(trials["participant"], trials["set_size"]) == 3).all(axis=None)


@pytest.mark.parametrize(
    ("name", "column", "cell", "message"),
    [
        ("1a", "choice", "the left one", "Row 3 .* 'the left one' under 'choice'"),
        ("1a", "stimulus", "99", "Row 3 .* one of the stimuli"),
        ("1a", "shown_until", 3.0, "one value of its stimulus"),
        ("3", "drawn_x", "1 2 3", "Row 3 .* a list"),
        ("3", "drawn_y", "[1, 2]", "Row 3 .* one y for each"),
        ("5", "response", None, "Row 3 .* nothing under 'response'"),
        ("5", "step", 1, "new to its block"),
        ("bandit", "x", 0.123, "Row 3 .* a stimulus's x"),
        ("diagnostic", "first", "nobody", "Row 3 .* a family"),
        ("8", "studied", '["1", "absent"]', "Row 3 .* 'absent'"),
    ],
)
def test_a_bad_cell_is_named(quick, name, column, cell, message):
    responses = quick(name).trials.astype({column: object})
    responses.loc[2, column] = cell
    with pytest.raises(ValueError, match=message):
        ex.analyse(name, responses, quick(name).stimuli)


def test_stimuli_far_from_the_baseline_get_a_warning(quick):
    study = quick("1a")
    table = study.stimuli.to_frame()
    raised = ex.Stimuli.from_frame(table.assign(y=table["y"] + 300))
    with pytest.warns(UserWarning, match="observers expect 0"):
        ex.analyse("1a", study.trials, raised)


@pytest.mark.parametrize("name", ["1a", "3", "4", "8", "active", "diagnostic"])
def test_one_trial_of_one_participant_gives_no_verdict(quick, name):
    study = ex.analyse(name, quick(name).trials.iloc[:1], quick(name).stimuli)
    assert not study.comparison.decisive
    assert json.dumps(study.to_dict(), allow_nan=False)
