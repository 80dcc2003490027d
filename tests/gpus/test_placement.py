"""Properties of placement, on histories in which sweeps compete for cards and jobs end in any order."""

from fractions import Fraction
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jupyter_gpujobs import system
from jupyter_gpujobs.gpus import placement
from jupyter_gpujobs.gpus.autosize import SETTLE, Sample, Sizer
from jupyter_gpujobs.gpus.placement import Card, Claim, SlotRequest, Wait
from jupyter_gpujobs.store.options import LaunchSpec
from jupyter_gpujobs.store.records import Device

GB = 2**30


def device(number, gigabytes=24, exclusive=False):
    return Device(number, f"GPU-{number}", str(number), "card", gigabytes * GB, exclusive)


class World:
    """Does with each decision what a supervisor does."""

    def __init__(self, devices, plans, foreign=0):
        self.devices, self.plans, self.foreign = devices, plans, foreign
        self.leases, self.claims, self.since, self.clock = [], {}, {}, 0

    def offer(self, sweep, alone=False):
        spec, self.clock = self.plans[sweep], self.clock + 1
        since = self.since.setdefault(sweep, self.clock)
        cards = [
            Card(each, placement.slots(spec, each), foreign=self.foreign) for each in self.devices
        ]
        request = SlotRequest(sweep, spec, since, alone)
        decision = placement.place(request, cards, self.leases, list(self.claims.values()))
        if isinstance(decision, Wait):
            self.claims[sweep] = Claim(sweep, sweep, decision.cards, since)
            return None
        self.claims.pop(sweep, None)
        del self.since[sweep]
        self.leases.append(placement.make_lease(request, sweep, decision))
        return self.leases[-1]

    def fill(self, sweep):
        return len(list(iter(lambda: self.offer(sweep), None)))


@st.composite
def worlds(draw):
    count = draw(st.integers(1, 4))
    sizes, exclusive = st.sampled_from([16, 24, 80]), st.sampled_from([False, False, True])
    devices = [device(number, draw(sizes), draw(exclusive)) for number in range(count)]
    plans = st.builds(
        LaunchSpec,
        jobs_per_gpu=st.sampled_from([None, 1, 2, 3, 7, "auto"]),
        gpus_per_job=st.integers(1, count),
        gpu_memory=st.sampled_from([None, None, 3 * GB, 10 * GB]),
    )
    chosen = draw(st.lists(plans, min_size=1, max_size=4))
    return World(devices, {f"sweep {at}": spec for at, spec in enumerate(chosen)})


@given(worlds(), st.integers())
def test_no_card_is_oversubscribed(world, seed):
    random = Random(seed)
    for _ in range(60):
        sweep, alone = random.choice(list(world.plans)), random.random() < 0.1
        if world.leases and random.random() < 0.3:
            world.leases.pop(random.randrange(len(world.leases)))
        elif lease := world.offer(sweep, alone):
            assert len(lease.shares) == world.plans[sweep].gpus_per_job
            neighbours = [
                other for other in world.leases if other.shares.keys() & lease.shares.keys()
            ]
            assert not alone or neighbours == [lease]
        for card in world.devices:
            here = [lease for lease in world.leases if card.key in lease.shares]
            pools = {lease.sweep for lease in here if lease.pooled}
            assert len(pools) + sum(each.shares[card.key] for each in here if not each.pooled) <= 1
            assert sum(lease.memory for lease in here) <= card.memory
            assert not card.exclusive or len(here) <= 1
            for name, spec in world.plans.items():
                limit = 8 if spec.jobs_per_gpu == "auto" else spec.jobs_per_gpu or float("inf")
                assert sum(lease.sweep == name for lease in here) <= limit


@given(worlds(), st.integers())
def test_nobody_starves_or_deadlocks_among_endless_sweeps(world, seed):
    random, starts = Random(seed), dict.fromkeys(world.plans, 0)
    for _ in range(40 * len(world.plans) * len(world.devices)):
        if min(starts.values()) >= 2:
            break
        for sweep in random.sample(list(world.plans), len(world.plans)):
            starts[sweep] += world.fill(sweep)
        if world.leases:
            world.leases.pop(0)
    assert min(starts.values()) >= 2


@given(st.integers(1, 8), st.integers(1, 5))
def test_jobs_spread_before_they_double_up(cards, each):
    world = World([device(n) for n in range(cards)], {"a": LaunchSpec(jobs_per_gpu=each)})
    placed = [next(iter(lease.shares)) for lease in iter(lambda: world.offer("a"), None)]
    assert placed == [f"GPU-{n}" for n in range(cards)] * each


def test_reservations_count_bytes():
    plans = {"a": LaunchSpec(gpu_memory=10 * GB)}
    assert World([device(0, 24)], plans).fill("a") == 2
    assert World([device(0, 78)], plans).fill("a") == 7
    assert World([device(0, 32)], plans, foreign=8 * GB).fill("a") == 2
    assert placement.share(plans["a"], device(0, 24), alone=False) == Fraction(10, 24)


def sized(
    gpu=1 * GB, host=0, cores_used=0.0, seconds=SETTLE, cores=64, host_room=100 * GB, **signs
):
    sizer = Sizer()
    for now in (0, seconds):
        sizer.observe(0, Sample(gpu, host, cores_used * now, **{"has_metrics": True} | signs), now)
    return sizer, lambda: sizer.slots([Card(device(0, 16), 8)], 1, host_room, cores)[0]


def test_auto_goes_by_whichever_runs_out_first():
    assert sized()[1]() == 8
    assert sized(gpu=int(4.3 * GB))[1]() == 3
    assert sized(host=10 * GB, host_room=45 * GB)[1]() == 4
    assert sized(cores_used=1.0, cores=2)[1]() == 2


def test_auto_stays_at_one_until_it_has_a_steady_figure():
    assert sized(seconds=SETTLE / 2)[1]() == 1
    assert sized(gpu=0, seconds=100)[1]() == 1


def test_auto_does_not_take_a_loading_job_for_a_small_one():
    assert sized(seconds=20, has_metrics=False)[1]() == 1
    assert sized(seconds=30, has_metrics=False)[1]() == 8
    assert sized(gpu=4 * GB, seconds=600, is_computing=False)[1]() == 1
    sizer = Sizer()
    for now in range(60):
        sizer.observe(0, Sample(4 * GB, int(GB * 1.03**now), 0), now)
    assert not sizer.settled


@pytest.mark.forking
@pytest.mark.parametrize(
    ("limit", "used", "prefix"),
    [
        ("memory.max", "memory.current", ""),
        ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_a_cgroups_memory_is_counted_less_what_is_in_use(
    tmp_path, monkeypatch, limit, used, prefix
):
    (tmp_path / limit).write_text("1000\n")
    (tmp_path / used).write_text("700\n")
    (tmp_path / "memory.stat").write_text(f"{prefix}active_file 50\n{prefix}inactive_file 150\n")
    monkeypatch.setattr(system.linux, "_cgroups", lambda _: [tmp_path / "unlimited", tmp_path])
    assert system.host_memory_left() == 500


def test_auto_backs_off_for_good():
    sizer, slots = sized()
    sizer.back_off("GPU-0", jobs_on_card=5)
    assert slots() == 4
