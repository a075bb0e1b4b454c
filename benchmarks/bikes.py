"""Daily bike rentals with their weather: effects, time, and a backtest beside Prophet's.

    python benchmarks/bikes.py bikes.csv

The file has the columns dteday, holiday, tempF, hum, windspd and cnt. It is the UCI Bike Sharing
data (Fanaee-T and Gama, 2013), as saved in github.com/Rbbradle/DC-Bike-Share-Data. Both methods
have their defaults, and the true weather of the days that they forecast. Prophet needs two years to
switch its yearly cycle on, so it is also run with that cycle forced.
It needs `pip install prophet`.
"""

import argparse
import logging
import time

import numpy as np
import pandas as pd

import jaxcomp as jc

COVARIATES = ["holiday", "tempF", "hum", "windspd"]


def prophet_errors(table, horizon, folds, **settings):
    from prophet import Prophet

    logging.getLogger("cmdstanpy").disabled = True
    table = table.rename(columns={"dteday": "ds", "cnt": "y"})
    for origin in len(table) - horizon * np.arange(folds, 0, -1):
        model, ahead = Prophet(uncertainty_samples=0, **settings), table[origin : origin + horizon]
        for name in COVARIATES:
            model.add_regressor(name)
        predicted = model.fit(table[:origin]).predict(ahead)["yhat"]
        yield np.abs(predicted.to_numpy() - ahead["y"].to_numpy()).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file")
    parser.add_argument("--horizon", type=int, default=30)
    parser.add_argument("--folds", type=int, default=6, help="0 times the fit alone")
    given = parser.parse_args()
    data = jc.read(given.file, y="cnt", covariates=COVARIATES)
    table = pd.read_csv(given.file)
    weather = {name: table[name].to_numpy()[-given.horizon :] for name in COVARIATES}
    for state in ("first", "warm"):
        start = time.perf_counter()
        result = jc.discover(data)
        fitted = time.perf_counter()
        result.forecast(given.horizon, covariates=weather)
        seconds = fitted - start, time.perf_counter() - fitted
        print("{} fit: {:.1f} s, forecast: {:.1f} s".format(state, *seconds), flush=True)
    print(result.describe())
    if not given.folds:
        return
    test = result.backtest(given.horizon, given.folds)
    errors = (test.table["actual"] - test.table["mean"]).abs().groupby(test.table["fold"]).mean()
    split = given.horizon, given.folds
    rows = {
        "jaxcomp": errors.to_numpy(),
        "Prophet": list(prophet_errors(table, *split)),
        "Prophet, yearly": list(prophet_errors(table, *split, yearly_seasonality=True)),
    }
    print(test, "\nMean absolute errors, by fold and over all:")
    print(pd.DataFrame(rows).T.assign(all=lambda t: t.mean(axis=1)).round().to_string())


if __name__ == "__main__":
    main()
