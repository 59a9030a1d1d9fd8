"""How often the gate gives each verdict, by seeded simulation: python benchmarks/gate.py [REPEATS]"""

import random
import sys
from collections import Counter

from spanloop_evals._experiments.gate import compare
from spanloop_evals._experiments.runs import Run, RunCase, Trial

# Each case's own chance of passing. The mean is 0.8 for the first two.
AGENTS = {
    "steady": lambda rng: float(rng.random() < 0.8),
    "mixed": lambda rng: rng.betavariate(0.8, 0.2),  # two runs disagree on 16% of cases
    "coin": lambda rng: 0.5,
}


def simulated_run(rng, cases, chances, trials):
    ended = [
        Trial(case_id=case.id, index=index, outcome="pass" if rng.random() < chance else "fail")
        for case, chance in zip(cases, chances, strict=True)
        for index in range(trials)
    ]
    return Run(run_id=str(rng.random()), trials_per_case=trials, cases=cases, trials=ended)


def verdict_rates(agent, size, *, trials=1, groups=0, drop=0.0, repeats=1000):
    """The share of comparisons with each verdict, where the new agent breaks whole cases worth `drop` of the rate."""
    rng = random.Random(f"{agent} {size} {trials} {groups} {drop}")
    cases = [RunCase(id=str(i), content_hash="", tags=[f"g{i % groups}"] if groups else []) for i in range(size)]
    verdicts = Counter()
    for _ in range(repeats):
        before = [AGENTS[agent](rng) for _ in cases]
        after = [0.0 if rng.random() < drop / 0.8 else chance for chance in before]
        base, new = (simulated_run(rng, cases, chances, trials) for chances in (before, after))
        verdicts[compare(base, new).verdict] += 1
    return Counter({verdict: count / repeats for verdict, count in verdicts.items()})


def cases_to_see(verdict, agent, trials, drop, repeats):
    """The first size on a ladder at which 80% of comparisons give the verdict."""
    for size in (40, 60, 80, 100, 125, 150, 175, 200, 250, 300, 400, 500, 600, 700, 800, 1000, 1500):
        rough = verdict_rates(agent, size, trials=trials, drop=drop, repeats=40)[verdict]
        if rough >= 0.6 and verdict_rates(agent, size, trials=trials, drop=drop, repeats=repeats)[verdict] >= 0.8:
            return size
    return None


def main(repeats):
    print(f"Identical agents, {repeats} comparisons a row\nagent  cases trials groups regressed improved")
    for agent in ("mixed", "coin"):
        for size, trials in ((20, 1), (20, 5), (200, 1), (100, 3)):
            for groups in (0, 8):
                rates = verdict_rates(agent, size, trials=trials, groups=groups, repeats=repeats)
                print(f"{agent:6} {size:5} {trials:6} {groups:6} {rates['regressed']:9.1%} {rates['improved']:8.1%}")
    print(
        "\nCases for a verdict 80% of the time\nagent  trials 10-point drop  5-point drop  no_regression if identical"
    )
    for agent, trials in (("steady", 1), ("mixed", 1), ("mixed", 3)):
        asked = (("regressed", 0.10), ("regressed", 0.05), ("no_regression", 0.0))
        sizes = [cases_to_see(verdict, agent, trials, drop, repeats // 3) for verdict, drop in asked]
        print(f"{agent:6} {trials:6} " + " ".join(f"{size!s:>13}" for size in sizes))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
