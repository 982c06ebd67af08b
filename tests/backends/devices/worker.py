"""One process of a job of two: `python -m tests.backends.devices.worker SCENARIO ADDRESS RANK TIMEOUT`."""

import sys

import numpy as np
import pytest

import unified_api as ua

scenario, address, rank, timeout = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
ua.distributed.initialize(
    address, 2, rank, timeout=timeout, coordinator_bind_address=address, cluster_detection_method="deactivate"
)


def train():
    # These use devices, so they cannot be imported before the job has started.
    from tests.backends.devices.support import batch, reference_training, training_step, weights
    from tests.support import assert_close

    assert (ua.distributed.process_index(), ua.distributed.process_count()) == (rank, 2)
    expected = reference_training(3)
    for step in (training_step, ua.function(training_step)):
        for is_replicated in (True, False):
            # Replication gives every process the weights of the first.
            variables = [ua.Variable(w) for w in weights(1 + rank * is_replicated)]
            if is_replicated:
                ua.distributed.replicate(variables)
            results = []
            for number in range(3):
                own_half = [array[4 * rank :][:4] for array in batch(number)]
                x, labels = ua.distributed.shard(own_half, local=True) if number else ua.distributed.shard(batch(0))
                results.append(step(variables, x, labels))
                if rank == number % 2:
                    print(results[-1][0], results[-1][0] * 2, repr(variables[0]), x)
            assert_close(results, expected)

    spread = ua.distributed.shard(np.arange(4.0)) * 2
    assert "sharded across processes" in repr(spread) and len(spread.device.device_set) == 4
    with pytest.raises(ua.errors.FailedPreconditionError, match="replicate"):
        spread.numpy()
    assert ua.distributed.replicate(spread).tolist() == spread.to_device("cpu:0").tolist() == [0, 2, 4, 6]
    for lookup in (ua.take, ua.function(ua.take)):
        with pytest.raises(ua.errors.OutOfRangeError):
            ua.sum(lookup(ua.ones(3), ua.distributed.shard(np.arange(4, dtype=np.int32)))).item()
    with pytest.raises(ua.errors.FailedPreconditionError, match="already"):
        ua.distributed.initialize(address, 2, rank)
    ua.distributed.shutdown()


def sum_for_ever():
    x = ua.distributed.shard(np.ones(4, np.float32))
    print(ua.sum(x).item(), flush=True)
    while True:
        ua.sum(x).item()


{"train": train, "sum_for_ever": sum_for_ever}[scenario]()
