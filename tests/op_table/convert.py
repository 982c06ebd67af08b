from tests.op_table.namespaces import both
from tests.op_table.record import real

both("asarray", lambda xp, x, y: xp.asarray([[x, y], [y, 2.0]]), (real(), real()))
