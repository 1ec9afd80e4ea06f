"""Pretend CUDA: run a program's GPU path with no GPU.

    PYTHONPATH=THIS_FOLDER PRETEND_CUDA=2 python run.py device=cuda

The process, its threads and its Ray workers then see two GPUs, less any that CUDA_VISIBLE_DEVICES hides.
All arithmetic is on the CPU, and a tensor is "on cuda:N" when its storage has that tag. As with real CUDA,
these raise: mixing devices in one operation, `.numpy()` of a device tensor, and unpickling a device tensor
in a process that does not have its device. Streams, events and pinned memory do nothing. NCCL is gloo.

Each wait of the host for the device (`item`, `tolist`, `bool`, `cpu`, a blocking copy either way...) is counted
by calling line in `sitecustomize.syncs`. With PRETEND_CUDA_SYNCS=1, a process prints the counts as it exits.
Each GPU has PRETEND_CUDA_GIB free, or 16. With PRETEND_CUDA_OLD=1, torch has no kernels for it.
With PRETEND_CUDA_APPLE=1, Ray counts it and torch does not, as on a Mac.

It cannot show speed, memory use, races between streams, real NCCL (its timeouts, sockets or hangs), missing
or non-deterministic kernels, CUDA's random numbers, autocast or torch.compile.
"""

import atexit
import importlib.machinery
import os
import sys
import threading
from collections import Counter
from types import SimpleNamespace

COUNT = int(os.environ.get("PRETEND_CUDA") or 0)
READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero", "masked_select", "equal"}
MAY_MIX = {"__set__", "_has_compatible_shallow_copy_type", "_parse_to", "view_as", "expand_as", "reshape_as"}
syncs = Counter()
thread = threading.local()  # as in CUDA, each thread has its own current device, and starts on device 0


def device_count():
    visible = "" if os.environ.get("PRETEND_CUDA_APPLE") else os.environ.get("CUDA_VISIBLE_DEVICES")
    return COUNT if visible is None else sum(one.isdigit() and int(one) < COUNT for one in visible.split(","))


def nothing(*args, **kwargs):
    return None


def count_sync(name):
    frame = sys._getframe()
    while frame.f_back and (frame.f_globals is globals() or frame.f_globals.get("__name__", "").startswith("torch.")):
        frame = frame.f_back
    syncs[f"{frame.f_code.co_filename}:{frame.f_lineno} {name}"] += 1


def patch_torch(torch):
    def tensors(tree):
        if isinstance(tree, list | tuple):
            return [tensor for branch in tree for tensor in tensors(branch)]
        return [tree] if isinstance(tree, torch.Tensor) else []

    def where(tensor):
        """The index of its GPU, or None on the host. The tag is on the storage, so that views share it."""
        return getattr(tensor.untyped_storage(), "gpu", None)

    def index_of(device):
        device = torch.device("cuda" if device is None else f"cuda:{device}" if isinstance(device, int) else device)
        if device.type != "cuda":
            return None
        index = getattr(thread, "device", 0) if device.index is None else device.index
        if index >= device_count():
            raise RuntimeError(f"CUDA error: invalid device ordinal {index}")
        return index

    def tag(result, gpu):
        for tensor in tensors(result) if gpu is not None else ():
            tensor.untyped_storage().gpu = gpu
        return result

    def move(tensor, *args, copy=False, **kwargs):
        args = [f"cuda:{one}" if type(one) is int else one for one in args]
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        like = tensors(args)
        gpu = where(like[0]) if like else where(tensor) if device is None else index_of(device)
        moves = gpu != where(tensor)
        if moves and not non_blocking:
            count_sync("cpu" if gpu is None else "blocking copy")
        return tag(tensor.to(dtype or tensor.dtype, copy=copy or moves, memory_format=layout), gpu)

    class Pretend(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
            inputs = tensors([args, list(kwargs.values())])
            first = where(inputs[0]) if inputs else None
            if name in ("to", "cpu", "cuda"):
                rest = list(args[1:]) or ([] if name == "to" or "device" in kwargs else [name])
                return move(args[0], *rest, **kwargs)
            if name == "pin_memory":
                return args[0].clone()
            if name == "copy_":
                if (first is None) != (where(args[1]) is None) and not (kwargs.get("non_blocking") or any(args[2:])):
                    count_sync("blocking copy")
                return func(*args, **kwargs)
            if name in MAY_MIX:
                return func(*args, **kwargs)
            if first is not None:
                facts = {"device": torch.device("cuda", first), "is_cuda": True, "is_cpu": False}
                if name == "__get__" and func.__self__.__name__ in facts:
                    return facts[func.__self__.__name__]
                if name in ("numpy", "__array__") and not kwargs.get("force"):
                    raise TypeError(f"can't convert cuda:{first} device type tensor to numpy. Use Tensor.cpu() first.")
                if name in READS or name in ("numpy", "__array__"):
                    count_sync(name)
                if name in ("__getitem__", "__setitem__"):  # an index may be on the host
                    inputs = [one for one in inputs if where(one) is not None]
            places = {where(one) for one in inputs if one.dim() or where(one) is not None}  # so may a scalar
            if len(places) > 1:
                found = " and ".join(sorted("cpu" if gpu is None else f"cuda:{gpu}" for gpu in places))
                raise RuntimeError(f"Expected all tensors to be on the same device, but found {found} in {name}")
            if name in ("stack", "cat") and len({where(one) for one in inputs}) > 1:  # these take no host scalars
                raise RuntimeError(f"Expected all tensors to be on the same device in {name}")
            gpu = next(iter(places), None)
            if gpu is not None and os.environ.get("PRETEND_CUDA_OLD"):
                raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore lines")
            kwargs.pop("pin_memory", None)
            if kwargs.get("device") is not None and str(kwargs["device"]) != "meta":
                gpu, kwargs["device"] = index_of(kwargs["device"]), "cpu"
                if name in ("tensor", "as_tensor"):
                    return move(func(*args, **kwargs), "cpu" if gpu is None else gpu)
            return tag(func(*args, **kwargs), gpu)

    def enter():
        """Modes are per thread. Threads that Python did not start, such as Ray's, enter when they ask about CUDA."""
        if not getattr(thread, "entered", False):
            thread.entered = True
            Pretend().__enter__()
        return True

    def bootstrap(self, run=threading.Thread._bootstrap_inner):
        thread.entered = True
        with Pretend():
            run(self)

    def set_device(device):
        thread.device = index_of(device)

    class OnDevice:
        def __init__(self, device):
            self.idx = index_of(device)

        def __enter__(self):
            self.before, thread.device = index_of(None), self.idx

        def __exit__(self, *error):
            thread.device = self.before

    class Stream:
        """Also stands for an event."""

        def __init__(self, device=None, **options):
            self.device = torch.device("cuda", index_of(device))

        wait_event = wait_stream = wait = record = synchronize = nothing

        def record_event(self, event=None):
            return event or self

    def restore(storage, location):
        if location.startswith("cuda"):
            storage.gpu = torch.serialization._validate_device(location, "cuda").index  # raises torch's own errors
            return storage

    def nccl(store, rank, size, options=None):
        nccl.given = options
        gloo = torch.distributed.ProcessGroupGloo
        options = gloo._Options()
        options._devices = [gloo.create_device(hostname="127.0.0.1")]
        return gloo(store, rank, size, options)

    nccl.Options = SimpleNamespace
    torch.version.cuda = None  # or, on a build for CUDA, pronk would try to capture a graph
    torch.distributed.ProcessGroupNCCL, torch.Tensor.record_stream = nccl, nothing
    torch.serialization.register_package(0, lambda storage: hasattr(storage, "gpu") and f"cuda:{storage.gpu}", restore)
    vars(torch.cuda).update(
        is_available=lambda: enter() and device_count() > 0, device_count=device_count,
        current_device=lambda: enter() and index_of(None), set_device=set_device, device=OnDevice,
        Stream=Stream, Event=Stream, current_stream=Stream, stream=lambda stream: OnDevice(stream.device),
        synchronize=lambda device=None: count_sync("synchronize"), is_current_stream_capturing=lambda: False,
        get_rng_state=lambda device=None: torch.zeros(16, dtype=torch.uint8), set_rng_state=nothing,
        is_bf16_supported=lambda *args, **kwargs: True, get_device_name=lambda device=None: "Pretend GPU",
        mem_get_info=lambda device=None: (int(float(os.environ.get("PRETEND_CUDA_GIB", "16")) * 2**30),) * 2,
    )  # fmt: skip
    threading.Thread._bootstrap_inner = bootstrap
    enter()


def patch_ray(module):
    module.NvidiaGPUAcceleratorManager.get_current_node_num_accelerators = staticmethod(lambda: COUNT)


class AfterImport:
    """Patches a module once it is imported, so that a process which needs no torch does not load it."""

    def find_spec(self, name, path, target=None):
        patch = {"torch": patch_torch, "ray._private.accelerators.nvidia_gpu": patch_ray}.get(name)
        if spec := patch and importlib.machinery.PathFinder.find_spec(name, path):
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (load(module), patch(module))
        return spec


if COUNT:
    sys.meta_path.insert(0, AfterImport())
    if os.environ.get("PRETEND_CUDA_SYNCS"):
        atexit.register(lambda: [print(count, line, file=sys.stderr) for line, count in syncs.most_common()])
