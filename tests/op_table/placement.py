import unified_api as ua
from tests.op_table.record import complex_, integer, real, record


def _on_two_components(collective):
    def function(x, y):
        device = ua.ParallelDevice(["cpu:0", "cpu:1"])
        return device.unpack(getattr(device, collective)(device.pack([x, y])))

    return function


_ANY = ([real(2, 3)], [real()], [real(0, 3)], [complex_(3)], [integer(3)])
record("to_device", lambda x: ua.to_device(x, "cpu:1"), lambda x: x, *_ANY)
record("distributed.replicate", ua.distributed.replicate, lambda x: x, *_ANY)
record("distributed.shard", lambda x: ua.distributed.shard(x, -1), lambda x: x, [real(3, 4)], [complex_(4)])

_PAIRS = ([real(2, 3), real(2, 3)], [complex_(), complex_()])
record("CollectiveReduce", _on_two_components("collective_sum"), lambda x, y: [x + y] * 2, *_PAIRS)
record("CollectiveReduce product", _on_two_components("collective_product"), lambda x, y: [x * y] * 2, _PAIRS[0])
