"""Calls on the workers of a Dask cluster, which share no disk with the client. Nothing else imports Dask."""

import pickle
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from advbook.core.devices import resolve_device
from advbook.core.errors import InputError
from advbook.core.storage.digests import SOURCE

try:
    import cloudpickle
    import distributed
except ImportError as error:
    raise InputError("A scheduler needs Dask: pip install 'advbook[cluster]'.") from error

K = TypeVar("K")
_WAIT_FOR_A_WORKER = 120  # seconds
_ONE_AT_A_TIME = threading.Lock()  # torch's seeds and numba's threads belong to the whole process


@contextmanager
def _connected(address: str) -> Iterator[distributed.Client]:
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"No Dask scheduler answers at {address!r}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_WAIT_FOR_A_WORKER)
        except TimeoutError as error:
            raise InputError(f"The scheduler at {address} has no worker.") from error
        yield client


def _own_kind(device: str, source: str) -> str:
    if source != SOURCE:
        raise InputError(
            "It has other source code than this machine. Install the same advbook, and restart it."
        )
    return resolve_device(device).type


def device_kind(address: str, device: str, source: str) -> str:
    """What `device` means on the workers. They must agree on it, and their code must have the digest `source`."""
    with _connected(address) as client:
        try:
            answers = client.run(_own_kind, device, source, on_error="return")
        except ImportError as error:
            raise InputError(f"A worker of {address} cannot import advbook: {error}") from error
    for worker, answer in answers.items():
        if isinstance(answer, Exception) and not isinstance(answer, OSError):  # a lost worker harms nothing
            raise InputError(f"The worker {worker} is refused. {answer}")
    kinds = {answer for answer in answers.values() if isinstance(answer, str)}
    if not kinds:
        raise InputError(f"No worker of {address} answers.")
    if len(kinds) > 1:
        raise InputError(
            f"Only some workers of {address} have a CUDA device. Stop the others, or use the CPU."
        )
    return kinds.pop()


def _call(pickled: bytes, device: str, kind: str, source: str) -> bytes:
    try:  # this worker may have joined after the others were checked
        if _own_kind(device, source) != kind:
            raise InputError(f"Its device is not {kind}, as the others' is.")
    except InputError as error:
        raise InputError(f"The worker {distributed.get_worker().address} is refused. {error}") from None
    with _ONE_AT_A_TIME:
        return pickle.loads(pickled)()


def results(
    address: str, calls: Mapping[K, Callable[[], bytes]], device: str, kind: str, source: str
) -> Iterator[tuple[K, bytes]]:
    """Each call's result as it ends. Dask gives the calls of a worker that dies to another.

    A call carries its data, so only a few for each worker are sent ahead.
    """
    waiting, sent = iter(calls.items()), dict[distributed.Future, K]()
    with _connected(address) as client:
        ending = distributed.as_completed(loop=client.loop)
        while True:
            room = 2 * max(len(client.nthreads()), 1) - len(sent)
            for name, call in islice(waiting, max(room, 0)):
                # Dask advises scattering large data, but that is lost with the worker that holds it.
                with warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Sending large graph")
                    future = client.submit(_call, cloudpickle.dumps(call), device, kind, source, pure=False)
                sent[future] = name
                ending.add(future)
            if not sent:
                return
            future = next(ending)
            yield sent.pop(future), future.result()
