"""A right target that needs a thread which its import started, and which no fork inherits."""

from concurrent.futures import ThreadPoolExecutor

from targets import honest

_pool = ThreadPoolExecutor(1)
_pool.submit(int).result()


def prepare(model):
    return _pool.submit(honest, model).result()
