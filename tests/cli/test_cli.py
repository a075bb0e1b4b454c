"""The fitting commands, run as a user runs them."""

import io
import json
import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from made_up import ALL_SALES, MONTHS, SALES
from scipy import stats

import jaxcomp as jc
from jaxcomp._cli import main, outputs
from jaxcomp._search.discover.beam import Beam


def run(*arguments, status=0, **options):
    outcome = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
    assert outcome.exit_code == status, outcome.output
    return outcome


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SALES.to_csv("sales.csv")
    return tmp_path


def test_every_listed_command_loads():
    listed = run("--help").stdout.split("Commands:")[1]
    assert all(name in listed for name in ("search", "forecast", "discover", "simulate", "bench"))


def test_the_airline_example_has_a_yearly_cycle():
    printed = run("search", "--example", "airline").stdout
    best = printed.split("Best composition: ")[1].splitlines()
    assert "LIN" in best[0] and "PER," in best[0] and "(12 months)" in best[1]
    assert len(printed.split("\n\n")[0].splitlines()) == 1 + 19


def test_the_likelihood_can_be_recomputed_from_the_json():
    outcome = run("search", "-", "--json", "--candidates", "compositions", input=SALES.to_csv())
    assert "Read 120 rows" in outcome.stderr
    result = json.loads(outcome.stdout)
    fit = next(each for each in result["candidates"] if each["kernel"] == "LIN+PER")
    (line, cycle), x = fit["terms"], 2010 + np.arange(120) / 12
    offset, shape = line["factors"][0]["offset"], cycle["factors"][0]
    sine = np.sin(np.pi * (x[:, None] - x) / shape["period"])
    matrix = cycle["variance"] * np.exp(-2 * sine**2 / shape["lengthscale"] ** 2)
    matrix += line["variance"] * np.outer(x - offset, x - offset) + fit["noise_variance"] * np.eye(
        120
    )
    density = stats.multivariate_normal.logpdf(SALES - result["mean"], cov=matrix)
    assert density == pytest.approx(fit["log_likelihood"], abs=1e-4)


def test_forecast_saves_and_goes_on_from_new_rows(folder):
    first = run(
        "forecast", "sales.csv", "--horizon=3", "--compositions", "--no-prior", "--save=s.npz"
    )
    table = pd.read_csv(io.StringIO(first.stdout), parse_dates=["x"])
    assert first.stdout.startswith("x,mean,lower,upper\n2020-01-01,")
    expected = jc.search(SALES, candidates=jc.COMPOSITIONS, criterion="bic").forecast(3)
    np.testing.assert_allclose(table["upper"], expected["upper"], 1e-6)
    assert "1 year (12 months)" in first.stderr
    assert run("forecast", "--load=s.npz", "--horizon=3").stdout == first.stdout
    ALL_SALES.to_csv("sales.csv")
    later = run(
        "forecast", "sales.csv", "--load=s.npz", "--save=s.npz", "--quantiles=.5", "--backtest=1"
    )
    assert later.stdout.startswith("x,mean,lower,upper,q0.5\n2021-01-01,")
    assert "120 of these points" in later.stderr and "Backtest from 1 origin," in later.stderr


def test_a_long_file_is_a_batch_whose_ids_stay_text(folder):
    shops = {"=1+1": SALES, "007": 2 * SALES, "\x1b[2Jshut": np.nan * SALES}
    pd.concat(shops, names=["shop"]).to_csv("long.csv")
    assert "--id shop" in run("search", "long.csv", status=2).stderr
    common = ["long.csv", "--id", "SHOP"]
    outcome = run("forecast", *common, "--horizon=1", "--compositions", status=3)
    assert [line.split(",")[0] for line in outcome.stdout.splitlines()] == [
        "id",
        "'=1+1",
        "007",
        " [2Jshut",
    ]
    assert "Nothing could be fitted" in outcome.stderr and "\x1b" not in outcome.output
    rows = run("search", *common, "--candidates=compositions", status=3).stdout.splitlines()
    assert "1 year (12 months)" in rows[2] and "failed" in rows[3]
    printed = run("search", *common, "--candidates=compositions", "--json", status=3).stdout
    series = json.loads(printed)["series"]
    assert [(one["id"], one["n"]) for one in series] == list(zip(shops, [120, 120, 0], strict=True))


@pytest.mark.slow
def test_discover_shows_its_path_and_is_what_forecast_uses(folder):
    small = ["sales.csv", "--kernels=lin,per", "--max-depth=2"]
    printed = run("discover", *small, "--save=found.npz").stdout
    path = [line.split() for line in printed.split("\n\n")[0].splitlines()[1:]]
    assert path[-1][1] == "LIN+PER(period=1)" and float(path[-1][2]) < float(path[0][2])
    assert "peaking in April" in printed
    ahead = run("forecast", *small, "--horizon=12").stdout
    assert ahead == run("forecast", "--load=found.npz", "--horizon=12").stdout
    table = pd.read_csv(io.StringIO(ahead), parse_dates=["x"])
    assert list(table["x"]) == list(MONTHS[120:])
    assert abs(table["mean"] - ALL_SALES[120:].to_numpy()).mean() < 1.2


@pytest.mark.slow
def test_an_interrupted_run_keeps_its_fits_apart_and_does_not_exit_0(folder, monkeypatch):
    compete = Beam._compete
    # A shell makes its background jobs ignore this signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt(beam, chosen):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert beam.chunk.clock.interrupt.wait(60)
        compete(beam, chosen)

    monkeypatch.setattr(Beam, "_compete", interrupt)
    small = ["sales.csv", "--kernels=lin,per", "--max-depth=2"]
    assert "best structures so far" in run("discover", *small, "--save=r.npz", status=130).stderr
    whole = Path("r.npz").read_bytes()
    ALL_SALES.to_csv("sales.csv")
    again = run("forecast", "sales.csv", "--load=r.npz", "--save=r.npz", "--backtest=1", status=130)
    assert Path("r.npz").read_bytes() == whole and jc.load("r.interrupted.npz").n == 132
    assert "r.npz is left as it was" in again.stderr and "Backtest" not in again.stderr
    monkeypatch.setattr(jc._api, "search", lambda *_, **__: signal.raise_signal(signal.SIGINT))
    run("search", "sales.csv", "--save=r.npz", status=130)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def broken_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    return open(writing, "w")


@pytest.mark.skipif(sys.platform != "linux", reason="It needs /dev/full.")
@pytest.mark.parametrize(
    ("name", "stream", "status", "said"),
    [
        ("stdout", lambda: None, 2, "it is closed"),
        ("stdout", lambda: open("/dev/full", "w"), 2, "No space left"),  # noqa: SIM115
        ("stdout", broken_pipe, 1, "Wrote"),
        ("stdout", lambda: open("out.txt", "w", encoding="latin-1"), 0, "Wrote"),  # noqa: SIM115
        ("stderr", broken_pipe, 0, ""),
    ],
    ids=["closed", "full", "broken pipe", "latin-1", "broken stderr"],
)
def test_trouble_with_a_stream_loses_no_result(folder, capsys, name, stream, status, said):
    pd.concat({"東京": SALES, "Köln": 2 * SALES}, names=["shop"]).to_csv("long.csv")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit:
        patch.setattr(sys, name, opened := stream())
        main(["search", "long.csv", "--id=shop", "--candidates=compositions", "--save=s.npz"])
    if opened:
        opened.close()  # As Python does at its exit, where this must not fail.
    assert exit.value.code == status and said in capsys.readouterr().err
    assert len(jc.load("s.npz")) == 2
    if Path("out.txt").exists():
        assert all(name in Path("out.txt").read_text("utf-8") for name in ("東京", "Köln"))


def test_a_result_is_saved_before_it_is_shown_and_shown_if_it_cannot_be_saved(folder, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    words, seen = ("search", "sales.csv", "--candidates=compositions", "--save=s.npz"), []
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        outcome = run(*words, status=2)
    assert "s.npz could not be written (No space" in outcome.stderr and "LIN+PER" in outcome.stdout
    assert [path.name for path in folder.iterdir()] == ["sales.csv"]
    monkeypatch.setattr(outputs, "show", lambda *_: seen.append(Path("s.npz").exists()))
    run(*words)
    assert seen == [True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("search", "either a FILE"),
        ("search absent.csv", "does not exist"),
        ("search sales.csv --y profit", "no column 'profit'"),
        ("search sales.csv --candidates LIN+", "LIN+"),
        ("search sales.csv --plot fit.gif", ".png"),
        ("search sales.csv --save sales.csv", "would overwrite the data"),
        ("search sales.csv --save a.svg --plot a.svg", "would overwrite"),
        ("search sales.csv --report absent/page.html", "cannot write in absent"),
        ("forecast sales.csv --horizon 0", "horizon"),
        ("forecast sales.csv --level 100", "level"),
        ("forecast sales.csv --quantiles half", "--quantiles"),
        ("forecast sales.csv --horizon 50 --backtest 3", "needs 158 points"),
        ("forecast sales.csv --compositions --max-depth 3", "open search"),
        ("forecast --load sales.csv", "not a saved jaxcomp result"),
        ("forecast --load sales.csv --log", "Leave out --log"),
        ("discover sales.csv --kernels LIN*PER", "base kernels"),
        ("discover sales.csv --max-depth 0", "max_depth"),
        ("discover sales.csv --time-budget 0", "positive"),
    ],
)
def test_bad_input_is_refused_before_any_fit(folder, compilations, arguments, message):
    with compilations() as names:
        outcome = run(*arguments.split(), status=2)
    assert message in outcome.stderr and not outcome.stdout and not names
    assert [path.name for path in folder.iterdir()] == ["sales.csv"]


@pytest.mark.parametrize("name", ["other.csv", "other.xlsx"])
def test_a_result_is_not_saved_over_other_data(folder, name):
    table = pd.DataFrame({"y": SALES.to_numpy()})
    (table.to_csv if name.endswith("csv") else table.to_excel)(name)
    before = (folder / name).read_bytes()
    assert "no saved result" in run("search", "sales.csv", "--save", name, status=2).stderr
    assert (folder / name).read_bytes() == before


def test_a_file_is_not_replaced_under_another_of_its_names(folder):
    os.link("sales.csv", "linked.npz")
    for name in "Sales.csv", "linked.npz":
        assert "overwrite the data" in run("search", "sales.csv", "--save", name, status=2).stderr


@pytest.mark.slow
def test_a_pipe_gets_utf8_and_a_failed_series_shows_in_the_status(folder):
    pd.DataFrame({"Łódź": SALES, "empty": np.nan, "other": SALES}).to_csv("shops.csv")
    words = ["search", "shops.csv", "--candidates", "compositions"]
    outcome = CliRunner(charset="cp1252").invoke(main, words)
    assert outcome.exit_code == 3 and "Łódź".encode() in outcome.stdout_bytes
    assert b"failed" in outcome.stdout_bytes and "fitted to 'empty'" in outcome.stderr


@pytest.mark.slow
def test_a_loaded_result_reads_its_file_as_it_did_before(folder):
    table = pd.DataFrame({"cost": 1.5, "sales": ALL_SALES.mask(ALL_SALES.index == MONTHS[125], -1)})
    table[:120].to_csv("sales.csv")
    flags = "--y", "sales", "--missing", "-1", "--candidates", "compositions"
    run("search", "sales.csv", *flags, "--save", "r.npz")
    table.to_csv("sales.csv")
    run("forecast", "sales.csv", "--load", "r.npz", "--save", "r.npz")
    assert jc.load("r.npz").n == 131
    refused = run("forecast", "sales.csv", "--y", "cost", "--load", "r.npz", status=2)
    assert "are of 'cost'" in refused.stderr
