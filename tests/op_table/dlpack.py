import unified_api as ua
from tests.op_table.record import real, record

record("from_dlpack", ua.from_dlpack, lambda x: x, [real(2, 3)])
