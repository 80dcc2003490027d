"""Putting the random generators where Run All would have them, and giving each replicate its own."""

import contextlib
import functools
import numbers
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..analysis import generators
from ..analysis.instructions import AS_DATA, BORROWS, MAKES_DATA, MIX, SEED, SEEDS, TRAINS, Draws
from ..analysis.observing.imports import when_imported
from ..analysis.observing.passes import Known
from ..analysis.observing.walking import Walk, is_generator
from ..analysis.snapshots import variables
from ..shipping.definitions.loading import main_namespace
from . import module_code, seeding

REPLICATE = "GPUJOBS_REPLICATE"  # a variable, so that the job's spawned children know too


class _DrawState:
    def __init__(self, seed: int = 0, occurrence: int = 0) -> None:
        self.seed, self.occurrence = seed, occurrence
        self.table: Sequence[Draws] = ()
        self.current = Draws(role=TRAINS)  # as in a spawned child
        self.count = 0  # of the statements that have had numbers of their own
        self.fixed: set[str] = set()  # the generators that would give every replicate the same
        self.before: generators.States = {}
        self.borrowed: generators.States = {}
        self.plain: generators.States = {}  # as they would be without the replicate, for data
        self.own_plain: dict[Any, Any] = {}  # the same for generator objects
        self.unmixed: dict[int, int] = {}  # by what `mix` made of each seed
        self.undo: list[Callable[[], object]] = []
        self.moved: dict[str, tuple[int, bytes]] = {}  # from that mark, against the plan
        self.seedings: dict[str, int] = {}  # of each generator's last mark


_job = _DrawState()


def reset(seed: int, occurrence: int) -> None:
    global _job
    _job = _DrawState(seed, occurrence)
    os.environ.pop(REPLICATE, None)


def set_replicate(values: Sequence[object]) -> None:
    if values and REPLICATE not in os.environ:
        os.environ[REPLICATE] = str(seeding.derived(0, list(values)))
        main_namespace().update({MIX: mix, AS_DATA: as_data})
        for name in generators.SEEDERS:
            when_imported(name, functools.partial(_watch_seeder, name))
        when_imported("torch", _watch_card_seeders)
        when_imported("sklearn.model_selection._split", _watch_splitters)
        when_imported("torch.utils.data.dataset", _watch_random_split)


def mix(seed: Any) -> Any:
    """A seed that the code gives, made a function of itself and the replicate while that trains."""
    salt = os.environ.get(REPLICATE)
    if not salt or _job.current.role != TRAINS:
        return seed
    if type(seed) is dict:
        return {k: mix(v) if SEED.fullmatch(str(k)) else v for k, v in seed.items()}
    if not isinstance(seed, numbers.Integral):
        return seed
    mixed = seeding.derived(int(seed), salt) >> 1
    _job.unmixed[mixed] = int(seed)
    return mixed


def as_data(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function that makes or splits data draw what it would in any replicate."""

    def call(*arguments: Any, **options: Any) -> Any:
        job, draws = _job, _job.current
        options = {k: _unmixed(v) if SEED.fullmatch(k) else v for k, v in options.items()}
        if draws.role != TRAINS:
            return function(*arguments, **options)
        own, fixed = {name: generators.state(name) for name in job.plain}, set(job.fixed)
        for name in own:
            generators.set_state(name, job.plain[name])
        job.current = draws._replace(role=MAKES_DATA)
        try:
            owner = getattr(function, "__self__", None)
            near = owner, *variables(owner).values(), *arguments, *options.values()
            given = (each for each in near if is_generator(type(each)))
            with contextlib.ExitStack() as stack:
                for each in {id(g): g for g in (*given, *job.own_plain)}.values():
                    stack.enter_context(_as_plain(each))
                return function(*arguments, **options)
        finally:
            job.current = draws
            for name, state in own.items():
                job.plain[name] = generators.state(name)
                generators.set_state(name, state)
            for name in sorted(job.fixed - fixed - own.keys()):  # which the function has seeded
                _perturb_fixed(name)

    return call


@contextlib.contextmanager
def _as_plain(generator: Any) -> Iterator[None]:
    """Meanwhile, give a generator object the state that it would have without the replicate."""
    is_known = any(generator is each for each in _job.own_plain)
    seeds = (each for each in _job.unmixed if generators.began_from(generator, each))
    if not is_known and (seed := next(seeds, None)) is None:
        yield
        return
    own = generators.get_own(generator)
    if is_known:
        generators.set_own(generator, _job.own_plain[generator])
    else:
        generators.seed_own(generator, _unmixed(seed))
    try:
        yield
    finally:
        _job.own_plain[generator] = generators.get_own(generator)
        generators.set_own(generator, own)


def _unmixed(seed: Any) -> Any:
    while type(seed) is int and seed in _job.unmixed:
        seed = _job.unmixed[seed]
    return seed


def _watch_splitters(module: Any) -> None:
    """Have scikit-learn split alike in each replicate, whichever code asks it to."""
    check, random = module.check_random_state, sys.modules["numpy.random"]

    def for_a_split(seed: Any) -> Any:
        if seed is None and _job.current.role == TRAINS and "numpy.random" in _job.plain:
            seed = as_data(random.randint)(2**31)
        return check(_unmixed(seed))

    module.check_random_state = for_a_split if check.__module__ != __name__ else check


def _watch_random_split(module: Any) -> None:
    if module.randperm.__module__ != __name__:
        module.randperm = as_data(module.randperm)


def _watch_seeder(name: str, module: Any) -> None:
    """Hear of the seeding that no cell's text shows, as a `Trainer`'s."""
    seeder = getattr(module, generators.SEEDERS[name])

    @functools.wraps(seeder)
    def watched(*arguments: Any, **options: Any) -> Any:
        if _job.current.role == TRAINS:
            _job.fixed.discard(name)
            _job.borrowed.pop(name, None)
        else:
            _job.fixed.add(name)
        if _job.current.mixes and arguments and _is_another_seed(arguments[0]):
            arguments = (mix(arguments[0]), *arguments[1:])
        _job.plain.pop(name, None)
        if arguments and type(seed := arguments[0]) is int and seed in _job.unmixed:
            seeder(_unmixed(seed))
            _job.plain[name] = generators.state(name)
        return seeder(*arguments, **options)

    if not hasattr(seeder, "_gpujobs_watched"):
        vars(watched)["_gpujobs_watched"] = True
        setattr(module, generators.SEEDERS[name], watched)


def _watch_card_seeders(torch: Any) -> None:
    """Keep a helper that seeds PyTorch, and then its cards, from undoing the replicate's seed there."""

    def watched(seeder: Callable[[Any], None], seed: Any) -> None:
        is_direct = sys._getframe(1).f_globals.get("__name__") != "torch.random"
        seeder(mix(seed) if is_direct and _job.current.mixes and _is_another_seed(seed) else seed)

    for name in ("manual_seed", "manual_seed_all"):
        setattr(torch.cuda, name, functools.partial(watched, getattr(torch.cuda.random, name)))


def _is_another_seed(seed: object) -> bool:
    return isinstance(seed, numbers.Integral) and seed != _job.seed


def start(table: Sequence[Draws]) -> None:
    """Begin a step, or the cell, whose statements refer to this table."""
    _job.table = table
    if table:
        draw(0)


def start_cell(table: Sequence[Draws], follows_steps: bool) -> None:
    first = table[0]
    unseeded = [name for name in generators.SEEDERS if name not in first.watched]
    # Where the notebook has seeded nothing, replicates still have to share their data.
    for name in (
        loaded := sorted(sys.modules.keys() & unseeded) if REPLICATE in os.environ else []
    ):
        seeding.seed_libraries(0, [name])
        _job.plain[name] = generators.state(name)
    if follows_steps or loaded:
        seeding.seed_libraries(_job.seed, unseeded)
    _job.fixed = set()
    _set_marks(first)
    for name in first.watched if _job.occurrence else ():
        _perturb(name, f"repeat {_job.occurrence}")
    start([first._replace(marks=None, watched=()), *table[1:]])


def draw(number: int) -> None:
    """Prepare for a statement."""
    end()
    job, draws = _job, _job.table[number]
    if draws.role == BORROWS:
        job.borrowed = generators.states()
    module_code.replace(draws.code or {})
    _set_marks(draws)
    job.fixed |= set(draws.fixed)
    job.before = generators.states() if draws.watched or draws.role == SEEDS else {}
    if draws.role == TRAINS:
        job.count += 1
        for name in sorted(job.fixed & sys.modules.keys()):
            _perturb_fixed(name)
        _perturb_own(draws.names, _salt())
    job.current = draws


def _salt() -> str:
    return f"{os.environ.get(REPLICATE)} {_job.count}"


def _perturb_fixed(name: str) -> None:
    _job.borrowed[name] = _job.plain[name] = generators.state(name)
    _perturb(name, _salt())


def end() -> None:
    """Put back what the last statement borrowed, and note what it did to the rest."""
    job, draws = _job, _job.current
    if draws.watched or draws.role == SEEDS:
        moved = {
            name for name, state in generators.states().items() if state != job.before.get(name)
        }
        job.fixed |= moved if draws.role == SEEDS else set()
        marks = draws.marks or {}
        job.moved |= {name: marks[name] for name in moved.intersection(draws.watched)}
    job.current = Draws()
    for name, state in job.borrowed.items():
        generators.set_state(name, state)
    for undo in reversed(job.undo):
        undo()
    job.borrowed, job.undo = {}, []


def _set_marks(draws: Draws) -> None:
    for name, (seedings, state) in (draws.marks or {}).items():
        moved = _job.moved.get(name)
        if moved and moved[0] == seedings and moved[1] != state:
            raise RuntimeError(
                f"With these values, a statement that runs again drew from {name}'s generator, which "
                "it did not in the notebook, so what later cells drew is not what Run All would give. "
                "Seed the generator again after that statement."
            )
        if not (moved and moved[0] == seedings):
            goes_on, _job.seedings[name] = _job.seedings.get(name) == seedings, seedings
            when_imported(name, functools.partial(_set_state, name, state, goes_on))


def _set_state(name: str, state: bytes, goes_on: bool, module: object) -> None:
    generators.set_state(name, state, goes_on)


def _perturb(name: str, salt: str) -> None:
    when_imported(
        name, lambda _: seeding.seed_libraries(_seed_from(generators.state(name), salt), [name])
    )


def _seed_from(state: bytes, salt: str) -> int:
    return seeding.derived(0, (salt, state.hex()))


def _perturb_own(names: Sequence[str], salt: str) -> None:
    """Give the generators in those variables other states, until the statement ends."""
    main = main_namespace()
    values = {name: main[name] for name in names if name in main}
    walk = Walk(Known(main, lambda package: False, hashes_bulks=False))
    with contextlib.suppress(Exception):
        walk.run(list(values.values()))
    for each in walk.generators:
        _job.own_plain[each] = state = generators.get_own(each)
        _job.undo.append(functools.partial(generators.set_own, each, state))
        _job.undo.append(functools.partial(_job.own_plain.pop, each, None))
        generators.seed_own(each, _seed_from(generators.own_state(each), salt))
    for name, key in values.items():
        if generators.is_jax_key(key):
            main[name] = sys.modules["jax"].random.fold_in(key, seeding.derived(0, salt) >> 1)
            _job.undo.append(functools.partial(_put_back, name, main[name], key))


def _put_back(name: str, folded: object, key: object) -> None:
    if main_namespace().get(name) is folded:
        main_namespace()[name] = key
