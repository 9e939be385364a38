"""The GPU and the host each have their own random numbers."""

import copy
import io
import pickle
import struct

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, WeightedRandomSampler, random_split


def on_the_gpu():
    return torch.rand(4, device="cuda").tolist()


def on_the_host():
    return torch.rand(4).tolist()


def seeds_that_matter(draw):
    """Return whether a draw changes with the host's seed, and whether with the GPU's."""

    def drawn(host, gpu):
        torch.manual_seed(host)
        torch.cuda.manual_seed(gpu)
        return draw().tolist()

    assert drawn(0, 100) == drawn(0, 100)
    return drawn(0, 100) != drawn(1, 100), drawn(0, 100) != drawn(0, 101)


def draws_beside(x):
    return [
        lambda: torch.rand(9, device=x.device),
        lambda: torch.rand_like(x),
        lambda: torch.randn_like(x),
        lambda: torch.randint_like(x, 2, 99),
        lambda: torch.empty_like(x).normal_(),
        lambda: x.new_empty(64).bernoulli_(0.5),
        lambda: torch.bernoulli(x),
        lambda: x.multinomial(9),
        lambda: torch.normal(x, x),
        lambda: torch.poisson(x),
    ]


def check_the_gpus_seed_alone_decides_its_draws():
    x = torch.full([64], 0.5).cuda()

    def in_a_context():
        with torch.device("cuda"):
            return torch.rand(4)

    draws = [
        *draws_beside(x),
        *draws_beside(x * 1),
        in_a_context,
        lambda: torch.randn(4, device=0),
        lambda: torch.randint(99, [9], device=torch.device("cuda")),
        lambda: torch.randperm(64, device="cuda:1"),
        lambda: torch.rand(4, device="cuda", generator=torch.cuda.default_generators[0]),
        lambda: torch.cuda.FloatTensor(4).uniform_(),
        lambda: nn.Dropout()(x * 1),
        lambda: nn.Linear(2, 2, device="cuda").weight,
        lambda: nn.init.normal_(nn.Linear(2, 2).cuda().weight),
        lambda: functional.scaled_dot_product_attention(*[x.view(1, 32, 2)] * 3, dropout_p=0.5),
    ]
    for index, draw in enumerate(draws):
        assert seeds_that_matter(draw) == (False, True), index


def check_the_hosts_seed_alone_decides_its_draws():
    draws = [
        *draws_beside(torch.full([64], 0.5)),
        lambda: torch.randn(4).cuda(),
        lambda: torch.rand(4, device="cpu"),
        lambda: torch.rand(4, device=torch.device("cpu")),
        lambda: nn.Linear(2, 2).cuda().weight,
        lambda: nn.init.xavier_uniform_(nn.Parameter(torch.Tensor(2, 2))),
        lambda: next(iter(DataLoader(range(64), 64, shuffle=True))),
    ]
    for index, draw in enumerate(draws):
        assert seeds_that_matter(draw) == (True, False), index


def check_the_host_draws_what_it_draws_beside_a_real_gpu():
    torch.manual_seed(5)
    plain = torch.Generator().manual_seed(5)
    for _ in range(2):
        nn.Dropout()(torch.rand(4, device="cuda"))
        assert torch.randn_like(torch.ones(4)).tolist() == torch.randn(4, generator=plain).tolist()
        assert on_the_host() == torch.rand(4, generator=plain).tolist()


def check_one_seed_gives_both_their_own_numbers():
    torch.manual_seed(7)
    first = on_the_gpu(), on_the_host()
    assert torch.manual_seed(7) is torch.default_generator
    assert (on_the_gpu(), on_the_host()) == first
    assert first[0] != first[1]
    own = torch.Generator("cuda").manual_seed(7)
    assert torch.rand(4, device="cuda", generator=own).tolist() == first[0]
    cuda = torch.cuda
    for seed in (
        cuda.manual_seed_all,
        cuda.random.manual_seed,
        cuda.default_generators[3].manual_seed,
    ):
        torch.manual_seed(8)
        seed(7)
        assert (torch.initial_seed(), cuda.initial_seed(), on_the_gpu()) == (8, 7, first[0])
    cuda.seed()
    assert (torch.initial_seed(), cuda.initial_seed() != 7) == (8, True)


def check_each_state_is_saved_and_restored_alone():
    cuda, default = torch.cuda, torch.cuda.default_generators[0]
    for get, put, restores in [
        (cuda.get_rng_state, cuda.set_rng_state, (True, False)),
        (cuda.random.get_rng_state, cuda.random.set_rng_state, (True, False)),
        (cuda.get_rng_state_all, cuda.set_rng_state_all, (True, False)),
        (default.get_state, default.set_state, (True, False)),
        (torch.get_rng_state, torch.set_rng_state, (False, True)),
    ]:
        torch.save(get(), file := io.BytesIO())
        gpu, host = on_the_gpu(), on_the_host()
        put(torch.load(io.BytesIO(file.getvalue())))
        assert (on_the_gpu() == gpu, on_the_host() == host) == restores


def check_a_generator_is_copied_with_its_state():
    for generator in (torch.Generator("cuda"), torch.cuda.default_generators[0]):
        generator.manual_seed(4)
        copies = [copy.deepcopy(generator), generator.clone_state(), generator]
        assert len({torch.rand(1, device="cuda", generator=each).item() for each in copies}) == 1


def check_a_real_gpus_state_is_taken():
    def drawn(offset):
        torch.cuda.set_rng_state(torch.ByteTensor(list(struct.pack("=QQ", 9, offset))))
        return on_the_gpu()

    assert drawn(4) == drawn(4) != drawn(8)
    assert torch.cuda.initial_seed() == 9


def check_a_fork_leaves_both_as_they_were():
    for devices in (None, [0]):
        with torch.random.fork_rng(devices):
            inside = on_the_gpu(), on_the_host()
        assert (on_the_gpu(), on_the_host()) == inside


def check_a_tracker_swaps_states_as_megatrons_does():
    def put(state):
        torch.cuda._lazy_call(lambda: torch.cuda.default_generators[0].set_state(state))

    def drawn(rank):
        torch.manual_seed(1)
        outer, host = torch.cuda.get_rng_state(), torch.get_rng_state()
        torch.cuda.manual_seed(100 + rank)
        tracked = torch.cuda.random.get_rng_state(device=torch.device("cuda"))
        put(outer)
        before, outer = on_the_gpu(), torch.cuda.get_rng_state()
        put(tracked)
        inside = on_the_gpu()
        put(outer)
        assert torch.equal(torch.get_rng_state(), host)
        return before, inside, on_the_gpu()

    assert [a == b for a, b in zip(drawn(0), drawn(1), strict=True)] == [True, False, True]


def check_a_checkpoint_draws_the_same_again():
    def block(x):
        return functional.dropout(x) * torch.rand(64).cuda() * torch.rand(64, device="cuda")

    def run(call):
        torch.manual_seed(2)
        x = torch.ones(64, device="cuda", requires_grad=True)
        y = call(x)
        on_the_gpu()
        y.sum().backward()
        return x.grad.tolist(), on_the_gpu(), on_the_host()

    assert run(lambda x: checkpoint(block, x, use_reentrant=True)) == run(block)
    assert run(lambda x: checkpoint(block, x, use_reentrant=False)) == run(block)


def check_ranks_that_share_the_hosts_seed_agree_on_their_data():
    draws = [
        lambda: random_split(range(20), [10, 10])[0].indices,
        lambda: list(WeightedRandomSampler(1 / torch.arange(1, 20), 10)),
    ]
    for draw in draws:
        assert seeds_that_matter(lambda draw=draw: torch.tensor(draw())) == (True, False)


def check_a_pickled_generator_goes_on_and_does_not_need_compat():
    for device in ("cpu", "cuda"):
        generator = torch.Generator(device).manual_seed(3)
        torch.rand(3, generator=generator)
        pickled = pickle.dumps(generator)
        assert b"compat" not in pickled
        loaded = pickle.loads(pickled)
        assert torch.equal(loaded.get_state(), generator.get_state())
        for other in (loaded, torch.Generator(generator.device)):
            assert torch.equal(
                other.manual_seed(4).get_state(), generator.manual_seed(4).get_state()
            )
