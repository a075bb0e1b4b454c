import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from jaxcomp._cli import main, study_options
from jaxcomp.experiments._designs import DESIGNS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("few_draws")]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command line in an empty folder, without the group's changes to JAX's settings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(main, "callback", None)
    return lambda line: CliRunner().invoke(main, line, catch_exceptions=False)


def test_the_commands_offer_every_experiment():
    assert tuple(DESIGNS) == study_options.DESIGNS


def test_simulate_then_analyse(run, tmp_path):
    made = run("simulate 7 --quick --json --observer linear --participants 12 --out out")
    content = json.loads(made.stdout)
    assert (content["experiment"], len(content["trials"])) == ("7", 96)
    assert content["published"]["hits_compositional"] == 0.77
    found = json.loads(run("analyse 7 out/7/trials.csv --json --out found").stdout)
    assert found["observed"] == pytest.approx(content["simulated"], abs=1e-6)
    assert found["families"] == content["families"]
    assert len(pd.read_csv(tmp_path / "found/participants.csv")) == 12 * 7
    assert "Each participant's best family" in run("analyse 7 out/7/trials.csv").stdout
    assert "overwrite" in run("analyse 7 out/7/trials.csv --out out/7").stderr


def test_responses_as_spreadsheets_save_them(run, quick, tmp_path):
    study = quick("5")
    table = study.trials.rename(columns=str.title)
    table.to_csv(tmp_path / "german.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    assert "--sep" in run("analyse 5 german.csv").stderr
    assert "--decimal" in run("analyse 5 german.csv --sep ;").stderr
    found = json.loads(run("analyse 5 german.csv --sep ; --decimal , --json").stdout)
    assert found["observed"] == pytest.approx(study.to_dict()["simulated"])
    quick("6").trials.drop(columns="red").to_excel(tmp_path / "book.xlsx", index=False)
    found = json.loads(run("analyse 6 book.xlsx --json").stdout)
    assert found["observed"] == pytest.approx(quick("6").to_dict()["simulated"])


def test_2b_takes_a_users_dated_series_and_its_name_stays_text(run, tmp_path):
    months = pd.date_range("2001-01-01", periods=60, freq="MS")
    sales = 1e4 + np.sin(np.arange(60) * np.pi / 6) + np.arange(60) / 30
    pd.DataFrame({"month": months, "sales": sales}).to_csv(tmp_path / "=sales.csv", index=False)
    content = json.loads(run("simulate 2b --quick --add =sales.csv --json --out out").stdout)
    assert {row["stimulus"] for row in content["trials"]} == {"airline", "mauna-loa", "=sales"}
    curves = pd.read_csv(tmp_path / "out/2b/completions.csv")
    own = curves[(curves["stimulus"] == "'=sales") & (curves["completion"] == "LIN+RBF*PER")]
    np.testing.assert_allclose(own["y"], sales[45:], atol=0.2)
    assert run("analyse 2b out/2b/trials.csv").exit_code == 0


def test_exported_stimuli_serve_a_simulation(run, tmp_path):
    assert run("stimuli matched own.csv own.png --count 2 --points 50").exit_code == 0
    content = json.loads(run("simulate 6 --stimuli own.csv --participants 3 --json").stdout)
    assert len(content["trials"]) == 3 * 4


def test_a_family_of_ones_own_answers_on_ones_own_stimuli(run, tmp_path):
    assert "roughness" in run("stimuli matched own.csv --count 2 --points 50").stderr
    table = pd.read_csv(tmp_path / "own.csv")
    table.assign(y=table["y"] + 100).to_csv(tmp_path / "own.csv", index=False)
    own = "--family Waves PER,LIN+PER --observer waves --stimuli own.csv --standardise"
    content = json.loads(run(f"simulate bandit --quick {own} --json").stdout)
    assert content["families"][0]["family"] == "waves"
    assert content["balance"][1] == pytest.approx(
        {"measure": "amplitude", "compositional": 1, "spectral": 1, "ratio": 1}, abs=0.1
    )


def test_a_plan_is_analysed_from_a_file_for_each_person(run, tmp_path):
    made = json.loads(run("simulate 1b --quick --json --discriminate --out out").stdout)
    assert len(made["discrimination"]) == 7 and len(made["supports"]) == 1
    for person, trials in pd.DataFrame(made["trials"]).groupby("participant"):
        own = trials[["stimulus", "shown_until"]].assign(picked=trials["choice"], task="main")
        rows = [{"task": "intro"}, *own.to_dict("records")]
        (tmp_path / f"{person}.json").write_text(json.dumps(rows))
    files = " ".join(f"{person}.json" for person in range(1, 7))
    options = "--stimuli out/1b/plan.json --where task main --column choice picked --json"
    found = json.loads(run(f"analyse 1b {files} {options}").stdout)
    assert found["observed"] == pytest.approx(made["simulated"])


def test_a_population_and_a_contrast(run, tmp_path):
    (tmp_path / "people.json").write_text('[{"leaves": {"PER": 0.01}}, {}]')
    line = "power 5 --quick --population people.json --participants 8 --trials 12 --repeats 1"
    rows = json.loads(
        run(f"{line} --noise 0.05 --contrast correlation_compositional --json").stdout
    )
    assert rows == [{"participants": 8, "trials": 12, "compositional": 1}]
    (tmp_path / "people.json").write_text('{"leaves": 2}')
    assert "no list of priors" in run(line).stderr


def test_power_and_recover(run, tmp_path):
    rows = json.loads(
        run("power 1b --quick --participants 30 --trials 8 --repeats 2 --json").stdout
    )
    assert rows[0]["participants"] == 30 and rows[0]["compositional"] == 1
    found = run("recover --draws 1 --points 50 --plot matrix.svg")
    assert "of 13 draws" in found.stdout and "LIN*RBF*PER 13" in found.stdout
    assert (tmp_path / "matrix.svg").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("simulate 9", "not one of"),
        ("simulate 1a --noise 2", "from 0 to 1"),
        ("simulate 3 --participants 0", "1 to 2000"),
        ("simulate 5 --observer mine", "no observer"),
        ("simulate diagnostic --rivals rbf rbf", "two of"),
        ("simulate 5 --lists 2", "3 and 4"),
        ("simulate 1a --prior wavelength 1 2", "period"),
        ("simulate 1a --add bad.csv", "2b"),
        ("simulate 7 --stimuli bad.csv", "no column 'stimulus'"),
        ("analyse 6 bad.csv", "no column 'kind'"),
        ("analyse 7 bad.csv", "--stimuli"),
        ("analyse 6 ragged.csv", "Line 2"),
        ("stimuli LIN+ out.csv", "LIN+"),
        ("recover --noise 0", "noise above 0"),
    ],
)
def test_bad_input_exits_with_2(run, tmp_path, line, message):
    (tmp_path / "bad.csv").write_text("participant,number\n1,7\n")
    (tmp_path / "ragged.csv").write_text("participant,red\n1,[3, 4]\n")
    found = run(line)
    assert found.exit_code == 2 and message in found.stderr and not found.stdout


@pytest.mark.parametrize(
    ("line", "name"),
    [("simulate 6 --quick --out out", "out/6/trials.csv"), ("stimuli LIN set.csv", "set.csv")],
)
def test_only_files_that_are_still_as_they_were_written_are_replaced(run, tmp_path, line, name):
    assert run(line).exit_code == run(f"{line} --seed 1").exit_code == 0
    (tmp_path / name).write_text("real responses")
    outcome = run(line)
    assert outcome.exit_code == 2 and "did not write" in outcome.stderr
    assert (tmp_path / name).read_text() == "real responses"
