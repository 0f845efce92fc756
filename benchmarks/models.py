"""Times the first call and the steady latency of real models in eager mode, Inductor and Braze.

Each contender has a process of its own with empty caches. First calls run one after another, and
then the contenders take turns.
"""

import argparse
import ctypes
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any

import torch
import transformers

MODELS = [
    "openai-community/gpt2",
    "google-bert/bert-base-uncased",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]
CALLS_IN_A_TURN = 3
# Long enough for the idle OpenMP threads of the last turn to stop spinning.
PAUSE_SECONDS = 0.1

# What a contender's process keeps between calls.
_state: dict[str, Any] = {}


def keep_freed_memory() -> None:
    """Page faults on fresh outputs would otherwise be timed."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(mmap_max, 0)


def timed_call() -> float:
    start = time.perf_counter()
    _state["logits"] = _state["model"](**_state["batch"]).logits
    if _state["logits"].is_cuda:
        torch.cuda.synchronize()
    return time.perf_counter() - start


def first_call(name: str, contender: str, options: argparse.Namespace, cache: str) -> float:
    for variable in ("BRAZE_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ[variable] = os.path.join(cache, variable)
    keep_freed_memory()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    encoder = transformers.AutoConfig.from_pretrained(name).model_type == "bert"
    auto = transformers.AutoModelForMaskedLM if encoder else transformers.AutoModelForCausalLM
    model = auto.from_pretrained(name, attn_implementation="eager", dtype=torch.float32)
    for (
        parameter
    ) in model.parameters():  # Mapped weights may be misaligned, which slows eager mode.
        parameter.data = parameter.detach().clone()
    model.config.use_cache = False
    tokens = torch.randint(1000, (options.batch, options.tokens), device=options.device)
    _state.update(model=model.to(options.device).eval(), batch={"input_ids": tokens})
    seconds = timed_call()
    if contender == "eager":
        return seconds

    expected, start = _state["logits"], time.perf_counter()
    _state["model"] = torch.compile(model, backend=contender, fullgraph=True)
    timed_call()
    seconds = time.perf_counter() - start
    torch.testing.assert_close(_state["logits"], expected, rtol=1e-3, atol=1e-3 * expected.std())
    if contender == "inductor" and options.device == "cpu":
        assert torch._inductor.cpu_vec_isa.pick_vec_isa(), "Inductor found no vector instructions"
    return seconds


def turn() -> list[float]:
    time.sleep(PAUSE_SECONDS)
    timed_call()
    return [timed_call() for _ in range(CALLS_IN_A_TURN)]


def measure(name: str, options: argparse.Namespace) -> None:
    with ExitStack() as stack:
        pools, firsts = {}, {}
        for contender in options.contenders:
            print(f"{name}: first call of {contender}", file=sys.stderr)
            cache = stack.enter_context(tempfile.TemporaryDirectory())
            pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            pools[contender] = stack.enter_context(pool)
            firsts[contender] = pool.submit(first_call, name, contender, options, cache).result()
        times: dict[str, list[float]] = {contender: [] for contender in pools}
        for _ in range(options.turns):
            for contender, pool in pools.items():
                times[contender] += pool.submit(turn).result()
    for contender, seconds in times.items():
        low, median, high = (1e3 * each for each in statistics.quantiles(seconds, n=4))
        steady = f"{median:.1f} | {low:.1f} to {high:.1f}"
        print(f"| {name} | {contender} | {firsts[contender]:.2f} | {steady} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="names on Hugging Face")
    parser.add_argument("--contenders", nargs="+", default=["eager", "inductor", "braze"])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--turns", type=int, default=7)
    options = parser.parse_args()
    print(
        f"f32, {options.batch} x {options.tokens} tokens, {options.device},"
        f" {torch.get_num_threads()} threads, PyTorch {torch.__version__},"
        f" load {os.getloadavg()[0]:.1f}\n"
    )
    print("| Model | Contender | First call, s | Median, ms | Quartiles, ms |\n" + "|---" * 5 + "|")
    for name in options.models:
        measure(name, options)


if __name__ == "__main__":
    main()
