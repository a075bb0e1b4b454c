"""From a plan to a web page, and from the files that jsPsych saves to an analysis."""

import csv
import json

import numpy as np
import pandas as pd
import pytest

from jaxcomp import experiments as ex
from jaxcomp.experiments._designs import DESIGNS

INTRO = {"trial_type": "instructions", "stimulus": '<p>Say "yes",\nor no</p>', "response": None}


def save_as_jspsych(path, rows):
    """Its CSV quotes every cell, and has JSON for lists, objects, null and booleans."""
    if path.suffix == ".json":
        path.write_text(json.dumps(rows))
        return path
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, [*{name: 0 for row in rows for name in row}], quoting=1)
        writer.writeheader()
        for row in rows:
            writer.writerow({k: v if isinstance(v, str) else json.dumps(v) for k, v in row.items()})
    return path


@pytest.fixture
def files(tmp_path):
    def rows(said):
        own = [{"task": "count", "practice": n == 1, "answer": {"Q0": n}, "rt": n} for n in said]
        return [INTRO, *own]

    first = save_as_jspsych(tmp_path / "ann.csv", rows([1, 7, None]))
    return [first, save_as_jspsych(tmp_path / "bo.json", rows([1, None, 9]))]


def test_rows_are_filtered_and_columns_renamed_alike_in_both_forms(files):
    where, names = {"task": "Count", "practice": False}, {"response": "answer.Q0"}
    table = ex.read_responses(files, where=where, unless={"rt": None}, columns=names)
    assert table[["participant", "response"]].to_numpy().tolist() == [["ann", 7], ["bo", 9]]
    assert table.attrs["rows_left_out"] == len(ex.read_responses(files)) - 2 > 0


def test_files_that_differ_only_after_a_dot_are_different_people(tmp_path):
    for name in "p.1", "p.2":
        (tmp_path / name).write_text("number,response\n3,4\n")
    assert ex.read_responses(sorted(tmp_path.iterdir()))["participant"].nunique() == 2


def test_one_persons_two_files_are_not_two_people(files):
    with pytest.raises(ValueError, match="not as both"):
        ex.read_responses([*files, save_as_jspsych(files[0].with_suffix(".json"), [INTRO])])


def test_a_bad_cell_is_named_by_its_file_and_row(files):
    table = ex.read_responses(files[::-1], where={"task": "count"}, columns={"response": "rt"})
    with pytest.raises(ValueError, match=r"'null' under 'response'.*row 3 of .*bo.json.*unless"):
        ex.analyse("6", table.assign(kind="spectral", number=8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": {"task": "draw"}}, "No row of .*ann.csv"),
        ({"where": {"phase": "test"}}, "no column 'phase'. It has trial_type"),
        ({"columns": {"response": "reply.Q0"}}, "no column 'reply.Q0'"),
    ],
)
def test_a_filter_or_a_name_that_fits_nothing_is_refused(files, options, message):
    with pytest.raises(ValueError, match=message):
        ex.read_responses(files, **options)


@pytest.mark.parametrize("text", ["[{", '{"format": 2}', '{"format": 1, "stimuli": 3}', "[1]"])
def test_a_file_that_is_neither_plan_nor_responses_is_refused(tmp_path, text):
    (path := tmp_path / "some.json").write_text(text)
    for read in ex.read_plan, ex.read_responses:
        with pytest.raises(ValueError, match=r"some\.json"):
            read(path)


@pytest.mark.slow
@pytest.mark.usefixtures("few_draws")
@pytest.mark.parametrize("name", DESIGNS)
def test_a_plan_has_no_response_and_all_that_the_analysis_needs(quick, name, tmp_path):
    study, paths = quick(name), []
    study.export(tmp_path / "plan.json")
    plan = json.loads((tmp_path / "plan.json").read_text())
    answers = {"active": ["x", "y"], "bandit": ["x", "y"], "3": ["drawn_x", "drawn_y"]}.get(
        name, {"1": ["choice"], "2": ["current", "choice"]}.get(name[0], ["response"])
    )
    for (person, trials), planned in zip(
        study.trials.groupby("participant"), plan["lists"], strict=True
    ):
        assert answers[-1] not in planned[0]
        assert not any(key.endswith(ex.FAMILIES) for key in planned[0])
        said = trials[answers].to_dict("records")
        rows = [trial | own | {"phase": "main"} for trial, own in zip(planned, said, strict=True)]
        path = tmp_path / f"{person}.{'csv' if person % 2 else 'json'}"
        paths.append(save_as_jspsych(path, [INTRO, *rows]))
    stimuli, completions = ex.read_plan(tmp_path / "plan.json")
    responses = ex.read_responses(paths, where={"phase": "main"})
    again = ex.analyse(name, responses, stimuli, completions=completions)
    pd.testing.assert_frame_equal(again.figures, study.figures, atol=1e-3)
    pd.testing.assert_frame_equal(again.findings, study.findings, atol=1e-3)


@pytest.mark.slow
def test_the_completions_that_people_saw_are_the_ones_scored(quick):
    study = quick("1b")
    other = {"compositional": "spectral", "spectral": "compositional"}
    swapped = study.completions.assign(completion=study.completions["completion"].map(other))
    found = ex.analyse("1b", study.trials, study.stimuli, completions=swapped)
    column = "p_choice_compositional"
    np.testing.assert_allclose(found.trials[column], 1 - study.trials[column], atol=1e-9)
    with pytest.raises(ValueError, match="no spectral one for stimulus"):
        ex.analyse("1b", study.trials, study.stimuli, completions=swapped.iloc[15:])
