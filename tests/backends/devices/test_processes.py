import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PATIENCE = 300
ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if "proxy" not in name.lower()},
    "JAX_NUM_CPU_DEVICES": "2",
    "JAX_PLATFORMS": "cpu",
    "PYTHONPATH": str(ROOT),
}


@contextmanager
def job(scenario, timeout):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "tests.backends.devices.worker", scenario, address]
    workers = [
        subprocess.Popen([*command, str(rank), str(timeout)], env=ENVIRONMENT, stdout=subprocess.PIPE, text=True)
        for rank in range(2)
    ]
    try:
        yield workers
    finally:
        for worker in workers:
            worker.kill()
            worker.communicate()


def test_training_on_two_processes_equals_that_on_one_device():
    with job("train", timeout=120) as workers:
        assert [worker.wait(PATIENCE) for worker in workers] == [0, 0]


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_process_ends_the_other(victim):
    with job("sum_for_ever", timeout=10) as workers:
        for worker in workers:
            assert "4.0\n" in iter(worker.stdout.readline, "")
        workers[victim].kill()
        # Well under JAX's own time-outs, with room for a busy machine.
        assert workers[1 - victim].wait(45) != 0


def test_the_example_learns():
    command = [sys.executable, ROOT / "examples/data_parallel.py", "--steps", "40"]
    output = subprocess.run(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True, timeout=PATIENCE, check=True)
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output.stdout)]
    assert len(losses) == 3 and losses[-1] < losses[0] / 2
