"""Where a model is trained."""

from __future__ import annotations

import re

import torch

CPU = torch.device("cpu")


def choose(name: str) -> torch.device:
    """The device named `cpu`, `cuda` or `cuda:N`, or a `ValueError`. `auto` is CUDA where that exists."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return CPU
    if not (match := re.fullmatch(r"cuda(?::([0-9]+))?", name)):
        raise ValueError(f"there is no device named {name!r}; choose from auto, cpu, cuda and cuda:N")
    index, count = int(match[1] or 0), torch.cuda.device_count() if torch.cuda.is_available() else 0
    if index >= count:
        cause = f"torch finds {count} CUDA device(s)" if torch.version.cuda else "this build of torch has no CUDA"
        raise ValueError(f"the device {name!r} is absent, since {cause}; choose auto or cpu")
    return torch.device("cuda", index)


def use_one_thread() -> None:
    """Call on each thread that computes for an engine: sums split over several threads round differently."""
    if torch.get_num_threads() != 1:
        torch.set_num_threads(1)
