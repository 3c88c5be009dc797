"""A schedule rule for max pooling: `speedwell tune model.onnx --rules examples/tune/rules.py`."""


def max_pool(sch, choose):
    pool = sch.get_sblock("pool_max")
    batch, y, x, channel, window_y, window_x = sch.get_loops(pool)
    group, lane = sch.split(channel, [None, choose([16, 8, 32])])
    sch.reorder(group, window_y, window_x, lane)
    sch.vectorize(lane)
    if choose([True, False]):
        sch.unroll(window_x)
    sch.parallel(sch.fuse(batch, y))
    sch.decompose_reduction(pool, window_y)


RULES = {"max_pool2d": max_pool}
