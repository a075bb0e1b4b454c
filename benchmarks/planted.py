"""Whether `discover` finds what is there, and nothing in noise.

python benchmarks/planted.py
"""

import numpy as np

import jaxcomp as jc


def parameters(result: jc.Result, name: str) -> list[float]:
    """Every value that the winner has for a parameter."""
    return [float(factor[name]) for factor in result.best.params.factors if name in factor]


def has(result: jc.Result, name: str, value: float, within: float) -> bool:
    return any(abs(found - value) <= within for found in parameters(result, name))


def main() -> None:
    rng, x = np.random.default_rng(0), np.arange(150.0)
    noise = jc.discover(x[:100], rng.normal(size=(100, 100)))
    print(f"White noise is reported as noise: {sum(r.best.kernel == jc.WN for r in noise)} of 100")

    places, errors = rng.uniform(30, 120, (20, 1)), 0.3 * rng.normal(size=(20, len(x)))
    wave = np.sin(2 * np.pi * x / rng.uniform(8, 20, (20, 1)))
    changes = {
        "A step in level": 1.5 * (x > places) + errors,
        "A step under a trend and a cycle": 1.5 * (x > places) + 0.02 * x + wave + errors,
        "A cycle that stops": 2 * wave * (x < places) + errors,
        "Noise that grows fivefold": errors * np.where(x > places, 5, 1),
    }
    for title, y in changes.items():
        hits = [
            has(r, "location", at, 4) for r, (at,) in zip(jc.discover(x, y), places, strict=True)
        ]
        print(f"{title} is placed within 4 steps: {sum(hits)} of 20", flush=True)

    periods = np.column_stack([rng.uniform(4, 9, 20), rng.uniform(20, 45, 20)])
    y = np.sin(2 * np.pi * x[:, None] / periods[:, None] + rng.uniform(0, 6, (20, 1, 2))).sum(-1)
    pairs = zip(jc.discover(x, y + errors), periods, strict=True)
    hits = [all(has(r, "period", p, 0.03 * p) for p in both) for r, both in pairs]
    print(f"Two periods are both found within 3%: {sum(hits)} of 20", flush=True)

    days = np.arange(1000.0)
    y = 0.6 * (days % 7 >= 5) + np.sin(2 * np.pi * days / 365.25) + 0.3 * rng.normal(size=len(days))
    daily = jc.discover(days, y)
    print(f"A week and a year: {daily.best.kernel}, periods {parameters(daily, 'period')}")


if __name__ == "__main__":
    main()
