"""`jaxcomp bench`, at its smallest."""

import gzip
import json
import os
import subprocess
from itertools import product
from pathlib import Path

import jax
import numpy as np
import pytest
from click.testing import CliRunner

from jaxcomp._bench import machine, measure, show
from jaxcomp._cli import main
from jaxcomp._native import library
from jaxcomp._runtime import devices
from jaxcomp._search.tasks import Lane

pytestmark = pytest.mark.slow

SMALL = ("--n", 32, "--batch", 2, "--seconds", 0, "--repeats", 3, "--cached")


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
    rows = {(row["path"], row["core"], row["dtype"]): row for row in record["evaluations"]}
    in_jax = {
        ("jax", "toeplitz", "float64"),
        ("jax", "lattice", "float64"),
        ("jax", "lattice", "float32"),
    }
    native = {*product(["native"], ["toeplitz", "lattice"], ["float64", "float32"])}
    assert set(rows) == in_jax | (native if library.build() else set())
    assert record["machine"]["native"] == library.build()
    assert printed.count("× ") == 1 + 3 * bool(library.build())  # The title has one.
    for (_, _, dtype), row in rows.items():
        assert sum(phase["share"] for phase in row["phases"].values()) == pytest.approx(1)
        assert row["of_peak"] == pytest.approx(row["gflops"] / record["peak_gflops"][dtype])
        fastest, slowest = row["microseconds_range"]
        assert fastest < row["microseconds"] < slowest and row["lanes"] == 2 * jax.device_count()
        assert sum(p["microseconds"] for p in row["phases"].values()) == pytest.approx(
            row["microseconds"]
        )
        low, high = (1e-9, 1e-3) if dtype == "float32" else (0, 1e-10)
        assert low <= row["gradient_error"] < high and row["value_error"] < high
    assert all(word in printed for word in (*measure.PHASES, record["machine"]["device"]))
    assert record["machine"]["threads"] == {"cores": devices.cores(), "blas": 1}
    assert record["machine"]["flags"]["XLA_FLAGS"] == os.environ["XLA_FLAGS"]
    assert record["machine"]["driver"].startswith(jax.devices()[0].client.platform_version[:3])
    assert (folder / "a.png").read_bytes().startswith(b"\x89PNG")


def test_the_trace_names_the_phases(run):
    (path,) = run[0].rglob("perfetto_trace.json.gz")
    names = {
        event.get("name") for event in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    }
    assert {f"{phase}_lattice_float64_n32" for phase in measure.PHASES} <= names


def test_a_search_is_timed_whole(tmp_path):
    words = ("--core", "toeplitz", "--dtype", "float64", "--series", 2, "--json")
    (row,) = json.loads(bench(*SMALL, *words, "--plot", tmp_path / "a.svg").stdout)["searches"]
    assert "fits per second, end to end" in (tmp_path / "a.svg").read_text()
    assert (
        row["fits_per_second_range"][0] < row["fits_per_second"] < row["fits_per_second_range"][1]
    )
    assert row["fits_per_second"] == pytest.approx(26 / row["seconds"])
    assert row["memory_bytes"] > 1e6 and row["mean_log_likelihood"] > -142  # that of white noise


def test_two_files_are_compared(run, tmp_path):
    folder, _, record = run
    rows = [
        row | {"microseconds": row["microseconds"] / 4}
        for row in show.as_shipped(record["evaluations"])[:2]
    ]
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
        (("--core", "toeplitz", "--dtype", "float32", "--path", "jax"), "needs float64"),
        (("--core", "reference", "--path", "native"), "Use --path jax"),
        (("--plot", "a.bmp"), ".png"),
        (("--output", "no/such/folder/a.json"), "cannot write"),
    ],
)
def test_bad_requests_are_refused_at_once(arguments, message):
    assert message in bench("--cached", *arguments, status=2).stderr


def test_a_comparison_says_what_it_cannot_vouch_for(run, tmp_path):
    def compared(first, second):
        for name, record in ("a", first), ("b", second):
            (tmp_path / name).write_text(json.dumps(record))
        return bench(
            "--compare", tmp_path / "a", tmp_path / "b", "--plot", tmp_path / "c.svg"
        ).stdout

    def timed(low, high, **more):
        own = {"microseconds": (low + high) / 2, "microseconds_range": [low, high]}
        return run[2] | {"evaluations": [run[2]["evaluations"][0] | own | more]}

    assert "within the noise" in compared(timed(10, 12), timed(11.5, 14))
    clear = compared(timed(10, 12), timed(12.5, 14))
    assert not any(words in clear for words in ("noise", "other work", "differ"))
    assert "other work" in compared(timed(10, 12), timed(20, 22, lanes=999))
    old = json.loads((Path(__file__).parents[1] / "saved" / "bench-1.json").read_text())
    old["machine"]["versions"]["jax"] = "0.0.1"
    mixed = compared(old, timed(10, 12))
    assert all(words in mixed for words in ("in work:", "of jax: 0.0.1 in A", "noise unknown"))
    assert "threads (cores): unknown in A" in mixed and "{" not in mixed
    assert ("only B is native" in mixed) == bool(library.build())


def test_every_device_is_given_the_same_work(monkeypatch):
    monkeypatch.setattr(devices, "memory", lambda: 1 << 36)
    plans = []
    for count, cpu in (1, True), (3, True), (8, False):
        monkeypatch.setattr(devices, "on_a_cpu", lambda cpu=cpu: cpu)
        monkeypatch.setattr(devices, "places", lambda count=count: count)
        plans.append(measure.plan(["lattice", "dense"], ["float64"], [32, 2048], [], True, ["jax"]))
        queues = measure._dealt(Lane(*[np.arange(7)] * 4)).row.reshape(count, -1)
        assert sorted(queues[queues >= 0]) == [*range(7)] and np.ptp((queues >= 0).sum(1)) <= 1
    assert plans[0] == plans[1] == plans[2] and len(plans[0]) == 12


def test_the_commit_is_the_packages_own(tmp_path, monkeypatch):
    def git(*words):
        who = "-c", "user.name=A", "-c", "user.email=a@example.com"
        return subprocess.check_output(["git", *who, *words], cwd=tmp_path, text=True).strip()

    monkeypatch.setattr(machine, "_PACKAGE", tmp_path)
    git("init", "-q")
    git("commit", "--allow-empty", "-m", "Someone's project")
    (tmp_path / "__init__.py").touch()
    assert machine.commit() != git("rev-parse", "HEAD") + "-dirty"
    git("add", ".")
    assert machine.commit() == git("rev-parse", "HEAD") + "-dirty"
    git("commit", "-m", "The package")
    assert machine.commit() == git("rev-parse", "HEAD")
