"""What the torch models share: devices, weights, the training loop and the encoders."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from erelong_protocol.settings import Encoder  # noqa: E402
from predictors.members.neural import devices, loop, weights  # noqa: E402
from predictors.members.neural.encoders import encoder  # noqa: E402
from predictors.training.request import from_hashed_bytes, to_hashed_bytes  # noqa: E402

ENCODERS = get_args(Encoder)
PLAN = loop.Plan(steps=120, batch=32, rate=0.02)
ROWS = np.random.default_rng(0).normal(size=(256, 4, 2))
# The first job's answer lies in the last, and the last one's in the first: only reading both ways gives both.
EXAMPLES = {"rows": ROWS, "answers": ROWS[:, [-1, 0], 0]}


class Model(torch.nn.Module):
    def __init__(self, kind="bigru", seed=0):
        super().__init__()
        self.embed, self.encoder, self.out = torch.nn.Linear(2, 8), encoder(kind, 8), torch.nn.Linear(16, 1)
        weights.initialise(self, seed)
        devices.use_one_thread()

    def loss(self, batch):
        states = self.encoder(self.embed(batch["rows"]), torch.ones_like(batch["rows"][..., 0], dtype=torch.bool))
        return (self.out(states)[:, [0, -1], 0].float() - batch["answers"]).square().mean()

    def error(self):
        return self.loss(loop.tensors(EXAMPLES)).item()


def checksum(model):
    return to_hashed_bytes(weights.export(model))[1]


def test_auto_is_cuda_only_where_it_exists(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert devices.choose("auto") == devices.choose("cpu") == devices.CPU
    with pytest.raises(ValueError, match=r"'cuda' is absent, since .* choose auto or cpu"):
        devices.choose("cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(devices, "_fault", lambda _: None)
    assert [str(devices.choose(name)) for name in ("auto", "cuda:1", "cpu")] == ["cuda:0", "cuda:1", "cpu"]
    with pytest.raises(ValueError, match="'cuda:2' is absent"):
        devices.choose("cuda:2")
    with pytest.raises(ValueError, match="no device named 'gpu'; choose from auto"):
        devices.choose("gpu")


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU must be one that torch can't run on")
def test_a_gpu_that_torch_lists_but_cannot_run_on_is_passed_over(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert devices.choose("auto") == devices.CPU
    assert "cuda:0 is left out" in caplog.text
    with pytest.raises(ValueError, match=r"'cuda' can't be used: .+; install a torch built for it"):
        devices.choose("cuda")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ENCODERS)
@pytest.mark.parametrize("mixed", [False, True])
def test_each_encoder_learns_to_read_both_ways(kind, mixed):
    model = Model(kind)
    assert model.error() > 0.8
    loop.train(model, model.loss, EXAMPLES, replace(PLAN, mixed_precision=mixed))
    assert model.error() < 0.1


@pytest.mark.parametrize("kind", ENCODERS)
def test_what_lies_in_the_padding_does_not_matter(kind):
    model, rows = Model(kind), torch.linspace(-1, 1, 32).view(1, 4, 8)
    present = torch.tensor([[True, False, True, False]])
    other = torch.where(present.unsqueeze(-1), rows, 9.0)
    assert torch.equal(model.encoder(rows, present)[present], model.encoder(other, present)[present])


@pytest.mark.parametrize("kind", ENCODERS)
def test_only_the_seed_decides_the_weights(kind):
    def trained(seed, global_seed):
        torch.manual_seed(global_seed)
        model = Model(kind, seed)
        loop.train(model, model.loss, EXAMPLES, loop.Plan(steps=3))
        return checksum(model)

    assert trained(1, 1) == trained(1, 2) != trained(2, 1)


def test_weights_pass_through_plain_arrays():
    model, twin = Model(seed=1), Model(seed=2)
    weights.load(twin, from_hashed_bytes(*to_hashed_bytes(weights.export(model))))
    assert twin.error() == model.error()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"out.bias": None}, "lack 'out.bias'"),
        ({"more": np.zeros(1)}, "include 'more'"),
        ({"out.bias": np.zeros(2)}, r"'out.bias' have the shape \(2,\), not \(1,\)"),
        ({"out.bias": np.array([np.nan])}, "'out.bias' are not all finite"),
        ({"out.bias": np.array([1e300])}, "'out.bias' are not all finite"),
        ({"out.bias": np.array([True])}, "'out.bias' are bool"),
    ],
)
def test_wrong_weights_are_refused_and_change_nothing(change, message):
    model = Model(seed=1)
    before = checksum(model)
    offered = {name: array for name, array in (weights.export(Model(seed=2)) | change).items() if array is not None}
    with pytest.raises(ValueError, match=message):
        weights.load(model, offered)
    assert checksum(model) == before


@pytest.mark.parametrize(("fits", "tried"), [(64, [256, 128, 64]), (0, [256, 128, 64, 32, 32])])
def test_out_of_memory_falls_back_to_smaller_batches_and_then_the_cpu(fits, tried, caplog):
    model, twin, sizes = Model(), Model(), []

    def loss(batch):
        """The device `cpu:0` plays a GPU. It runs out of memory on its second step, once weights have moved."""
        sizes.append(len(batch["rows"]))
        if sizes[-1] > fits and len(sizes) % 2 == 0 and len(sizes) <= 8:
            raise torch.OutOfMemoryError
        return model.loss(batch)

    assert loop.train(model, loss, EXAMPLES, loop.Plan(steps=2, batch=32), torch.device("cpu", 0)) == 2 * tried[-1]
    assert sizes[::2] == tried
    assert caplog.text.count("ran out of memory") == len(tried) - 1
    loop.train(twin, twin.loss, EXAMPLES, loop.Plan(steps=2, batch=tried[-1]))
    assert checksum(model) == checksum(twin)


def test_examples_of_different_lengths_are_refused():
    model = Model()
    with pytest.raises(ValueError, match=r"one length above zero, not \[3, 256\]"):
        loop.train(model, model.loss, EXAMPLES | {"answers": np.zeros(3)}, PLAN)
