"""`jaxcomp bench`, at its smallest."""

import gzip
import json

import pytest
from click.testing import CliRunner

from jaxcomp._bench import measure
from jaxcomp._cli import main

pytestmark = pytest.mark.slow

SMALL = ("--n", 32, "--batch", 2, "--seconds", 0, "--cached")


def bench(*arguments, status=0):
    outcome = CliRunner().invoke(main, ["bench", *map(str, arguments)], catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    files = ("--output", folder / "a.json", "--plot", folder / "a.png", "--trace", folder / "trace")
    printed = bench(*SMALL, *files).stdout
    return folder, printed, json.loads((folder / "a.json").read_text())


def test_the_record_is_consistent(run):
    folder, printed, record = run
    rows = {(row["core"], row["dtype"]): row for row in record["evaluations"]}
    assert set(rows) == {("toeplitz", "float64"), ("grid", "float64"), ("grid", "float32")}
    for (_, dtype), row in rows.items():
        assert sum(phase["share"] for phase in row["phases"].values()) == pytest.approx(1)
        assert row["of_peak"] == pytest.approx(row["gflops"] / record["peak_gflops"][dtype])
        low, high = (1e-9, 1e-3) if dtype == "float32" else (0, 1e-10)
        assert low <= row["gradient_error"] < high and row["value_error"] < high
    assert all(word in printed for word in (*measure.PHASES, record["machine"]["device"]))
    assert (folder / "a.png").read_bytes().startswith(b"\x89PNG")


def test_the_trace_names_the_phases(run):
    (path,) = run[0].rglob("perfetto_trace.json.gz")
    names = {
        event.get("name") for event in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    }
    assert {f"{phase}_grid_float64_n32" for phase in measure.PHASES} <= names


def test_a_search_is_timed_whole():
    words = ("--core", "toeplitz", "--dtype", "float64", "--series", 2, "--json")
    (row,) = json.loads(bench(*SMALL, *words).stdout)["searches"]
    assert row["fits_per_second"] == pytest.approx(26 / row["seconds"])
    assert row["memory_bytes"] > 1e6 and row["mean_log_likelihood"] > -142  # that of white noise


def test_two_files_are_compared(run, tmp_path):
    folder, _, record = run
    rows = [row | {"microseconds": row["microseconds"] / 4} for row in record["evaluations"][:2]]
    (tmp_path / "b.json").write_text(json.dumps(record | {"evaluations": rows}))
    files = ("--compare", folder / "a.json", tmp_path / "b.json")
    printed = bench(*files, "--plot", tmp_path / "both.svg").stdout
    assert [line.split()[-1] for line in printed.splitlines() if "float" in line] == ["4.00"] * 2
    assert "toeplitz float64 B" in (tmp_path / "both.svg").read_text()
    for content, message in [
        ("[1]", "not a benchmark"),
        ('{"format": 1}', "not a benchmark"),
        ('{"format": 99}', "newer"),
        (json.dumps(record | {"evaluations": []}), "share no case"),
    ]:
        (tmp_path / "b.json").write_text(content)
        assert message in bench(*files, status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--n", 20_000, "--batch", 100_000), "GiB"),
        (("--core", "toeplitz", "--dtype", "float32"), "needs float64"),
        (("--plot", "a.bmp"), ".png"),
        (("--output", "no/such/folder/a.json"), "cannot write"),
    ],
)
def test_bad_requests_are_refused_at_once(arguments, message):
    assert message in bench("--cached", *arguments, status=2).stderr


def test_the_full_sweep_fits_the_device():
    cases = measure.plan(["grid", "pairwise"], ["float64"], [32, 2048], [], sweep=True)
    assert len({case.batch for case in cases if case.n == 32}) == 3
    assert max(case.memory for case in cases if case.n == 2048) < 2**35
