"""`discover` against gallifrey's SMC, on the first 90% of the airline series.

gallifrey needs an older JAX, so it has an environment of its own:

    python -m venv peer && peer/bin/pip install gallifrey
    python benchmarks/against_gallifrey.py peer/bin/python

The default effort for gallifrey is that of its README.
"""

import argparse
import json
import os
import subprocess
import sys
import time

import numpy as np


def peer() -> None:
    """Runs in gallifrey's environment: the task comes on standard input."""
    x, y, x_new, (particles, rounds, moves, hmc) = json.load(sys.stdin)
    # It maps each particle to a device of its own.
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={particles}"
    import jax
    import jax.numpy as jnp
    from gallifrey.model import GPConfig, GPModel
    from gallifrey.schedule import LinearSchedule

    compiling = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda name, took, **_: compiling.append(took) if "backend_compile" in name else None
    )
    start, (first, second) = time.perf_counter(), jax.random.split(jax.random.PRNGKey(0))
    model = GPModel(first, jnp.array(x), jnp.array(y), num_particles=particles, config=GPConfig())
    schedule = LinearSchedule().generate(len(x), rounds)
    model = model.update_state(model.fit_smc(second, schedule, n_mcmc=moves, n_hmc=hmc)[0])
    mixture = model.get_mixture_distribution(model.x_transform(jnp.array(x_new)))
    mean = model.y_transform.unapply(mixture.mean()).tolist()
    total = time.perf_counter() - start
    print(json.dumps([mean, total, total - sum(compiling)]))


def main() -> None:
    import jaxcomp as jc

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("python", help="the interpreter that has gallifrey")
    names = ("PARTICLES", "ROUNDS", "MOVES", "HMC")
    parser.add_argument("--effort", nargs=4, type=int, default=(8, 10, 50, 10), metavar=names)
    args = parser.parse_args()
    x, y = jc.load_example("airline")
    n = int(0.9 * len(x))

    def ours(values: np.ndarray) -> tuple[np.ndarray, float]:
        start = time.perf_counter()
        return jc.discover(x[:n], values).predict(x[n:]).mean, time.perf_counter() - start

    cold = ours(y[:n][::-1])[1]  # Other data of the same length.
    mean, warm = ours(y[:n])
    task = json.dumps([x[:n].tolist(), y[:n].tolist(), x[n:].tolist(), args.effort])
    command = [args.python, __file__, "--peer"]
    answer = subprocess.run(command, input=task, text=True, stdout=subprocess.PIPE, check=True)
    theirs = json.loads(answer.stdout.splitlines()[-1])
    print("           RMSE   seconds, cold   without compiling")
    for name, (forecast, whole, rest) in {
        "jaxcomp": (mean, cold, warm),
        "gallifrey": theirs,
    }.items():
        error = np.sqrt(np.mean((np.asarray(forecast) - y[n:]) ** 2))
        print(f"{name:9} {error:6.1f} {whole:14.1f} {rest:19.2f}")
    print(f"ratio {theirs[1] / cold:25.1f} {theirs[2] / warm:19.1f}")


if __name__ == "__main__":
    peer() if "--peer" in sys.argv else main()
