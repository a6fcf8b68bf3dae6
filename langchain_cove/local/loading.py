"""Downloading and loading of Hugging Face models, and the one thread that runs them."""

import re
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from langchain_cove.runtime.errors import CoveError, SetupError, describe_error, logger, require_extra
from langchain_cove.runtime.forks import register_fork_handler
from langchain_cove.runtime.retry import NESTED_CALL, pause_timeout

with require_extra("local"):
    import huggingface_hub as hub
    import torch
    import transformers
    from huggingface_hub.utils import disable_progress_bars, tqdm  # type: ignore[attr-defined]

    from langchain_cove.local.quantization import load_quantized

T = TypeVar("T")
Item = TypeVar("Item")

_MAX_TIMEOUT_SECONDS = (2**31 - 1) // 1000
_WEIGHT_PATTERNS = (r"model(-\d+-of-\d+)?\.safetensors", r"pytorch_model(-\d+-of-\d+)?\.bin")  # in order of preference
_INT8_MODEL_TYPES = ("granite", "llama", "deberta-v2")  # those whose accuracy in int8 was measured
_load_lock, _executor = threading.RLock(), ThreadPoolExecutor(1, thread_name_prefix="cove-torch")


def _reset_threads() -> None:
    global _load_lock, _executor
    _load_lock, _executor = threading.RLock(), ThreadPoolExecutor(1, thread_name_prefix="cove-torch")


register_fork_handler(_reset_threads)


def run_inference(function: Callable[..., T], *args: Any) -> T:
    """Call `function` on the inference thread. Each model uses every core, so concurrent models would be slower."""
    return _executor.submit(torch.inference_mode()(function), *args).result()


def batch_calls(function: Callable[[list[Item]], list[T]]) -> Callable[[Sequence[Item]], list[T]]:
    """Wrap `function` so that one call on the inference thread processes the items of all waiting callers."""
    pending: deque[tuple[Item, Future[T]]] = deque()

    def process_pending() -> None:
        jobs = [pending.popleft() for _ in range(len(pending))]
        try:
            results = function([item for item, _ in jobs])
        except Exception as error:
            for _, future in jobs:
                future.set_exception(error)
        else:
            for (_, future), result in zip(jobs, results, strict=True):
                future.set_result(result)

    def process_items(items: Sequence[Item]) -> list[T]:
        jobs = [(item, Future[T]()) for item in items]
        pending.extend(jobs)
        run_inference(process_pending)
        return [future.result() for _, future in jobs]

    return process_items


def cache_loader(load: Callable[..., T]) -> Callable[..., T]:
    """Memoize `load(name, ...)`, so that concurrent first calls share one copy, and raise its errors as SetupError."""
    loaded: dict[tuple[Any, ...], T] = {}

    def get_or_load(*args: Any) -> T:
        if args not in loaded:
            with pause_timeout(NESTED_CALL), _load_lock:  # no notice of the wait: `load_pretrained` logs its own
                try:
                    if args not in loaded:
                        loaded[args] = load(*args)
                except (CoveError, KeyboardInterrupt, SystemExit):
                    raise
                except BaseException as error:  # a panic in tokenizers or safetensors is not an Exception
                    cause = describe_error(error)
                    raise SetupError(f"cannot load the Hugging Face model {args[0]!r}: {cause}") from error
        return loaded[args]

    return get_or_load


@cache_loader
def load_pretrained(name: str, auto_class: str, device_name: str | None, int8: bool) -> tuple[Any, Any]:
    """Return the tokenizer and the model. With no `device_name`, a GPU is used if one is available."""
    device = _resolve_device(device_name)
    _cap_hub_timeouts()
    logger.warning("Loading %s", name)
    with _hide_progress_bars():
        config = transformers.AutoConfig.from_pretrained(name)
    download_weights(name)
    supports_int8 = device.type == "cpu" and torch.cpu.get_capabilities().get("avx2")
    load_model = partial(getattr(transformers, auto_class).from_pretrained, name)
    with _hide_progress_bars():
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        if int8 and supports_int8 and config.model_type in _INT8_MODEL_TYPES:
            model = load_quantized(partial(load_model, dtype="auto"))  # float32 would take four times int8's memory
        else:
            model = load_model(dtype=select_dtype(device))
    return tokenizer, model.to(device).eval().requires_grad_(False)


def select_dtype(device: torch.device) -> torch.dtype:
    """Return half precision if `device` supports it natively. Emulation is many times slower than float32."""
    if device.type == "cpu":
        capabilities = torch.cpu.get_capabilities()
        return torch.bfloat16 if capabilities.get("avx512_bf16") or capabilities.get("bf16") else torch.float32
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        return torch.bfloat16
    return torch.float16


def _resolve_device(name: str | None) -> torch.device:
    try:
        return torch.empty(1, device=name or torch.accelerator.current_accelerator(check_available=True)).device
    except (RuntimeError, AssertionError, ImportError) as error:  # PyTorch asserts that it was built for the device
        raise SetupError(f"cannot use the device {name!r}: {describe_error(error)}") from error


def _cap_hub_timeouts() -> None:
    """Cap the hub's timeouts: httpcore2 2.19 passes them to epoll, which takes milliseconds as a 32-bit integer."""
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(hub.constants, name, min(getattr(hub.constants, name), _MAX_TIMEOUT_SECONDS))


def download_weights(name: str) -> None:
    """Log the size of the weight files that are not cached, then download them with one progress bar."""
    sizes = {}
    if not Path(name).is_dir():
        with suppress(Exception):  # without the hub, transformers loads the cached files or reports the cause
            info = hub.model_info(name, files_metadata=True, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
            sizes = {file.rfilename: file.size or 0 for file in info.siblings or []}
    by_format = ([file for file in sizes if re.fullmatch(pattern, file)] for pattern in _WEIGHT_PATTERNS)
    weights = next(filter(None, by_format), list[str]())
    if missing := [file for file in weights if not isinstance(hub.try_to_load_from_cache(name, file), str)]:
        size = tqdm.format_sizeof(sum(sizes[file] for file in missing), "B")
        logger.warning("Downloading %s (%s) to %s", name, size, hub.constants.HF_HUB_CACHE)
        hub.snapshot_download(name, allow_patterns=missing, tqdm_class=_TransferProgressBar)


class _TransferProgressBar(tqdm):
    """Shows only the bytes received, of the three progress bars that `snapshot_download` creates."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("name", "").endswith(".transfer"):
            kwargs["disable"] = True
        super().__init__(*args, **kwargs)  # type: ignore[no-untyped-call]


@contextmanager
def _hide_progress_bars() -> Iterator[None]:
    previous_hook = transformers.logging.set_tqdm_hook(lambda factory, args, _: factory(*args, disable=True))
    try:
        with disable_progress_bars():
            yield
    finally:
        transformers.logging.set_tqdm_hook(previous_hook)
