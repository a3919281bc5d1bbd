"""One seeded run: a scenario under faults, then without them until everything is at rest."""

import math
import traceback
from collections import Counter
from itertools import accumulate
from random import Random
from typing import NamedTuple

from moorage.engine import Settings
from tests.faults.checker import ViolationError
from tests.faults.fleet.scenario import Fleet
from tests.faults.gpus.scenario import Gpus
from tests.faults.harness import Harness, describe
from tests.faults.pools.scenario import Pools
from tests.faults.reservations.beside import Beside
from tests.faults.reservations.scenario import Reservations

SCENARIOS = {
    "reservations": Reservations,
    "beside": Beside,
    "pools": Pools,
    "fleet": Fleet,
    "gpus": Gpus,
}
PROVISIONERS = ("karpenter", "lead", "full")
LEAST_EVENTS = 200
LEAST_FAULTS = 5

# Longer than any of the engine's timeouts, and shorter than the slowest refresh of reasons.
_PATIENCE_SECONDS = 700
_MOST_ROUNDS = 500


class Report(NamedTuple):
    events: int
    faults: Counter
    counts: Counter  # How often each rule was checked, and each exemption used.
    failure: str | None


def play(scenario, seed, *, provisioner=None, verbose=False):
    run, failure = Run(scenario, seed, provisioner=provisioner, verbose=verbose), None
    try:
        run.play()
    except ViolationError as violation:
        failure = str(violation)
    except Exception:
        failure = f"it_does_not_crash: {traceback.format_exc(limit=-4)}"
    return Report(run.events, run.faults, run.counts, failure)


class Run:
    def __init__(self, scenario, seed, *, provisioner=None, verbose=False):
        self.random = Random(f"{scenario} {seed}")
        self.provisioner = provisioner  # The pools' mode. With None, the seed chooses it.
        self.harnesses = []
        self.length = 1  # A scenario may ask for more events than the least.
        self._verbose = verbose
        self._scenario = SCENARIOS[scenario](self)

    @property
    def events(self):
        return sum(len(harness.cluster.events) for harness in self.harnesses)

    @property
    def faults(self):
        return sum((harness.link.faults for harness in self.harnesses), Counter())

    @property
    def counts(self):
        return sum((harness.counts for harness in self.harnesses), Counter())

    def add_harness(self, of=Harness, **more_settings):
        settings = Settings(
            strategy=self.random.choice(("spread", "pack")),
            # With 0, every change retries whatever waits, which would hide a missed wake-up.
            reason_refresh_seconds=self.random.choice((0, 5, 10**6, 10**6)),
            **more_settings,
        )
        self.harnesses.append(of(settings, self.random, self.trace))
        return self.harnesses[-1]

    def trace(self, what, item):
        if self._verbose:
            print(what, describe(item))

    def play(self):
        """Raises `ViolationError` at the first broken invariant."""
        # Resting half way catches what later changes would happen to repair.
        for share in (0.5, 1):
            self._suffer(share * self.length * LEAST_EVENTS, share * LEAST_FAULTS)
            self.settle()
            for harness in self.harnesses:
                harness.check_against_a_new_engine(reasons=False)
        self.settle(math.inf)
        for harness in self.harnesses:
            harness.check_against_a_new_engine(reasons=True)
        self._scenario.finish()

    def settle(self, patience=_PATIENCE_SECONDS):
        """Stop all faults, and run until nothing is due within `patience`."""
        self.trace("faults stop", "")
        for harness in self.harnesses:
            harness.link.fault_rate = 0
        for _ in range(_MOST_ROUNDS):
            events, busy = self.events, False
            for harness in self.harnesses:
                harness.run_controllers()
                busy |= harness.link.flush()
            if busy or events != self.events:
                continue
            wait = min(map(_until_due, self.harnesses))
            if wait >= patience:
                for harness in self.harnesses:
                    harness.check_at_rest()
                return
            self._wait(max(wait, 0))
        raise ViolationError("it_comes_to_rest: still busy long after the last fault")

    def _suffer(self, events, faults):
        random, steps = self.random, {}
        for harness in self.harnesses:
            link = harness.link
            link.fault_rate = random.choice((0.02, 0.05, 0.1))
            # Uneven speeds let one part of the system run far ahead of the others.
            for step in (link.watch, link.write, link.reply):
                steps[step] = random.choice((6, 25, 80))
            steps[lambda link=link: link.decide(random.choice((1, 3, 1000)))] = 15
            steps[harness.run_controllers] = 5
            steps[link.restart] = random.choice((0.05, 0.2, 0.8))
        steps[lambda: self._wait(random.choice((0.1, 0.3, 0.3, 1, 3, 11)))] = 6
        pace = random.choice((0.2, 0.4, 0.8))
        steps |= {change: pace * weight for change, weight in self._scenario.changes().items()}
        choices, weights = list(steps), list(accumulate(steps.values()))
        while self.events < events or self.faults.total() < faults:
            for step in random.choices(choices, cum_weights=weights, k=20):
                step()

    def _wait(self, seconds):
        self.trace("time passes:", f"{seconds:.3f}s")
        for harness in self.harnesses:
            harness.cluster.now += seconds


def _until_due(harness):
    return min([harness.link.engine.next_wake, *harness.leaving.values()]) - harness.cluster.now
