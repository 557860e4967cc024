"""The BiGRU on a GPU, against the CPU: `make test-gpu`. With the CPU in the GPU's place, they check themselves."""

import copy
from typing import get_args

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from erelong_protocol.settings import Encoder  # noqa: E402
from predictors.members.neural import devices, loop, weights  # noqa: E402
from predictors.members.neural.bigru.layout import CONTEXT  # noqa: E402
from predictors.members.neural.bigru.network import BiGruNetwork  # noqa: E402
from predictors.members.neural.bigru.serving import CompiledBiGru  # noqa: E402
from predictors.members.neural.bigru.windows import COLUMNS, KNOWN, LENGTH, PRESENT  # noqa: E402
from predictors.members.neural.gru import both_ways  # noqa: E402

CASES = [("cpu", "bigru"), *(pytest.param("cuda", kind, marks=pytest.mark.gpu) for kind in get_args(Encoder))]


def examples(count, seed):
    """Each outcome is near that of the window's last job but one."""
    random = np.random.default_rng(seed)
    windows = random.normal(size=(count, LENGTH, len(COLUMNS))).astype(np.float32)
    windows[..., KNOWN : PRESENT + 1] = 1
    outcomes = windows[:, -2, :2] + random.normal(0, 0.05, (count, 2))
    return {
        "windows": windows,
        "contexts": random.normal(size=(count, CONTEXT)).astype(np.float32),
        "outcomes": outcomes,
    }


def network(kind):
    devices.use_one_thread()
    made = BiGruNetwork(kind)
    weights.initialise(made, 0)
    return made


def gradient(loss, parameters):
    return torch.cat([one.flatten().cpu() for one in torch.autograd.grad(loss, list(parameters))])


def test_the_cpus_own_gru_is_torchs():
    torch.manual_seed(0)
    cells = torch.nn.GRU(8, 8, batch_first=True, bidirectional=True)
    rows, shares = torch.randn(37, 5, 8, requires_grad=True), torch.randn(37, 5, 16)
    own, theirs = both_ways(cells, rows), cells(rows)[0]
    torch.testing.assert_close(own, theirs, atol=1e-4, rtol=0)
    gradients = (gradient((states * shares).sum(), [rows, *cells.parameters()]) for states in (own, theirs))
    torch.testing.assert_close(*gradients, atol=2e-3, rtol=0)


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_the_loss_and_its_gradient_are_the_cpus(name, kind):
    device, batch, here = devices.choose(name), examples(256, 0), network(kind)
    there = copy.deepcopy(here).to(device)
    expected, found = here.loss(loop.tensors(batch)), there.loss(loop.tensors(batch, device))
    assert found.item() == pytest.approx(expected.item(), abs=0.01)
    wanted = gradient(expected, here.parameters())
    assert (gradient(found, there.parameters()) - wanted).norm() < 0.02 * wanted.norm()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), CASES)
def test_training_in_mixed_precision_gets_as_far_as_on_the_cpu_and_serves_there(name, kind):
    training, held_out = examples(2048, 0), examples(256, 1)
    untrained, here, there = network(kind), network(kind), network(kind)
    loop.train(here, here.loss, training, loop.Plan(steps=60, rate=0.02))
    loop.train(there, there.loss, training, loop.Plan(steps=60, rate=0.02, mixed_precision=True), devices.choose(name))
    first, expected, found = (one.loss(loop.tensors(held_out)).item() for one in (untrained, here, there))
    assert found < first - 0.7 * (first - expected) < first
    compiled = CompiledBiGru(kind, weights.export(there))
    medians = [compiled.quantiles(*pair)[:, 1] for pair in zip(held_out["windows"], held_out["contexts"], strict=True)]
    assert np.median(np.abs(medians - held_out["outcomes"])) < 0.3
