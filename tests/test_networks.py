import numpy as np
import pytest
import torch
from torch import distributions

from rl_service.algorithms.sac import squashed_sample
from rl_service.learning.optimizer import FlatAdam
from rl_service.networks.distributions import DiagonalGaussian
from rl_service.networks.encoder import Convolutions
from rl_service.networks.moments import RunningMoments
from rl_service.networks.perceptron import Perceptron
from rl_service.networks.vae import kl_from_unit_gaussian
from tests.helpers import module_of, trained, trial_of


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize(("rows", "sizes"), [(3, [4, 5, 2]), (1, [2, 1]), (300, [40, 256, 128, 7])])
def test_the_fused_backward_pass_equals_autograds(activation, rows, sizes):
    net, x = Perceptron(sizes, activation), torch.randn(rows, sizes[0], requires_grad=True)
    slope = torch.randn(rows, sizes[-1])
    fused, plain = ((y, *torch.autograd.grad(y, [x, *net.parameters()], slope)) for y in (net(x), net.plain(x)))
    torch.testing.assert_close(fused, plain, atol=1e-4, rtol=1e-4)
    frozen = torch.autograd.grad(net.frozen(x), [x, *net.parameters()], slope, allow_unused=True)
    torch.testing.assert_close(frozen[0], plain[1], atol=1e-4, rtol=1e-4)
    assert all(gradient is None for gradient in frozen[1:])


def test_bfloat16_stays_near_float32():
    net, x = Perceptron([40, 256, 256, 3], "tanh"), torch.randn(256, 40, requires_grad=True)
    results = []
    for net.in_bfloat16 in (False, True):
        y = net(x)
        results.append([y, *torch.autograd.grad(y.square().sum(), [x, *net.parameters()])])
    for exact, rough in zip(*results, strict=True):
        assert rough.dtype == torch.float32 and 0 < (rough - exact).norm() / exact.norm() < 0.02


def test_standardized_images_have_mean_0_and_deviation_1_each():
    net, images = Convolutions((2, 6, 5), 1.0, standardize=True), 9 * torch.rand(3, 2, 6, 5)
    net.stack, pixels = torch.nn.Identity(), images.permute(0, 2, 3, 1).flatten(1).numpy().copy()
    expected = (pixels - pixels.mean(1, keepdims=True)) / pixels.std(1, keepdims=True)
    np.testing.assert_allclose(net(images), expected, atol=1e-5)
    assert not net(torch.ones_like(images)).any()


def test_flat_adam_equals_torchs_adam_with_clipping():
    ours, theirs = Perceptron([3, 8, 2]), Perceptron([3, 8, 2])
    theirs.load_state_dict(ours.state_dict())
    flat, reference = FlatAdam(ours.parameters(), 0.01, grad_clip=0.5), torch.optim.Adam(theirs.parameters(), 0.01)
    for scale in (100, 0.01, 1, 30):
        x = torch.randn(5, 3)
        flat.step(torch.autograd.grad(scale * ours(x).square().mean(), flat.parameters))
        reference.zero_grad()
        (scale * theirs.plain(x).square().mean()).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_running_moments_equal_numpys():
    rows, moments = torch.randn(100, 3) * torch.tensor([1, 1e-2, 50]) + 1e3, RunningMoments(3)
    for piece in rows.split([1, 30, 69]):
        moments.update(piece)
    np.testing.assert_allclose([moments.mean, moments.std], [rows.double().mean(0), rows.double().numpy().std(0)], 1e-5)


def test_gaussians_equal_torchs():
    policy, (mean, other, actions) = DiagonalGaussian(2, -0.5), torch.randn(3, 4, 2)
    ours, wider = policy.parameters_of(mean), (other, torch.tensor([0.1, 0.3]))
    theirs, their_wider = (distributions.Normal(m, log_std.exp()) for m, log_std in (ours, wider))
    torch.testing.assert_close(policy.log_probability(ours, actions), theirs.log_prob(actions).sum(1))
    torch.testing.assert_close(policy.entropy(ours), theirs.entropy().sum(1).mean())
    torch.testing.assert_close(policy.kl(ours, wider), distributions.kl_divergence(theirs, their_wider).sum(1).mean())
    from_unit = distributions.kl_divergence(theirs, distributions.Normal(0, 1)).sum(1)
    torch.testing.assert_close(kl_from_unit_gaussian(mean, theirs.variance), from_unit)


def test_the_squashed_gaussian_equals_torchs():
    outputs, noise = torch.randn(6, 4, dtype=torch.float64), torch.randn(6, 2, dtype=torch.float64)
    actions, log_probability = squashed_sample(outputs, noise)
    normal = distributions.Normal(outputs[:, :2], outputs[:, 2:].exp())
    squashed = distributions.TransformedDistribution(normal, distributions.TanhTransform())
    torch.testing.assert_close(actions, (normal.mean + normal.stddev * noise).tanh())
    torch.testing.assert_close(log_probability[:, 0], squashed.log_prob(actions).sum(1))


@pytest.mark.parametrize(
    ("algorithm", "keys", "has_it", "policy", "reward"),
    [
        ({"name": "ppo"}, "picture room", True, True, False),
        ({"name": "ppo"}, "picture", False, False, False),
        ({"name": "ppo"}, "picture speed", True, False, False),
        ({"name": "sac"}, "speed", True, False, False),
        ({"name": "trpo"}, "picture", True, False, False),
        ({"name": "ppo", "precision": "float32"}, "picture", True, False, False),
        ({"name": "sac", "precision": "bfloat16"}, "speed", False, True, True),
    ],
)
def test_which_networks_run_in_bfloat16(monkeypatch, algorithm, keys, has_it, policy, reward):
    monkeypatch.setattr("rl_service.algorithms.agent.HAS_BFLOAT16", has_it)
    env = {"id": "toys.py:Mixed", "kwargs": {"continuous": True}, "observation_keys": keys.split()}
    agent = module_of(trial_of(env, algorithm, {"rnd": {}}))
    found = {
        (name.startswith("rewards."), net.in_bfloat16)
        for name, net in agent.named_modules()
        if hasattr(net, "in_bfloat16")
    }
    assert found == {(False, policy), (True, reward)}


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_trial_logs_its_precision(ray_cluster, precision):
    with trained(trial_of("toys.py:Toy", {"name": "ppo", "train_batch_size": 64, "precision": precision}), 1) as run:
        assert run.take_metrics()["perf/bfloat16"] == (precision == "bfloat16")
