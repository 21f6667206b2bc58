"""Turn the records of a run into speeds and Markdown tables.

A program's records are `{library: {side: record}}`. A record has the seconds `baseline`, `first`
and `warm`, or else a `fault` and its `reason`.
"""

from collections import Counter
from statistics import geometric_mean

OURS = "arrayproto"
FAULTS = "wrong", "timed out", "fails", "no port"  # of several ports, the earliest here is named


def baseline_of(records):
    """Return the baseline's best time in any process, since page faults can slow it in one."""
    every = (record for sides in records.values() for record in sides.values())
    return min(record["baseline"] for record in every if "warm" in record)


def best_of(sides):
    """Return the record of a library's fastest right port, or else one that has a fault."""
    if right := [record for record in sides.values() if "warm" in record]:
        return min(right, key=lambda record: record["warm"])
    return min(sides.values(), key=lambda r: FAULTS.index(r["fault"]), default={"fault": "no port"})


def speeds_of(programs, library, call="warm"):
    """Return a library's speed over the baseline, for each program that it gets right."""
    best = {name: best_of(records[library]) for name, records in programs.items()}
    return {name: baseline_of(programs[name]) / r[call] for name, r in best.items() if call in r}


def print_header(baseline, peers):
    titles = [f"{baseline}, ms", "our first call", "our warm call", *peers]
    print(f"Speeds over {baseline}\n\n| | {' | '.join(titles)} |\n|---|{'--:|' * len(titles)}")


def print_row(name, records):
    ours, *peers = map(best_of, records.values())
    if "fault" in ours:
        cells = [f"FAILED: {ours['reason'].replace('|', '/')}", *[""] * (2 + len(peers))]
    else:
        plain = baseline_of(records)
        cells = [f"{plain * 1e3:.1f}", f"{plain / ours['first']:.2f}"]
        cells += (r.get("fault") or f"{plain / r['warm']:.2f}" for r in (ours, *peers))
    print(f"| {name} | {' | '.join(cells)} |", flush=True)


def comparisons(programs, peers, baseline):
    """Yield a title and the ratios by program, for each row of the summary."""
    for library in OURS, *peers:
        for call in "warm", "first":
            yield f"{library} over {baseline}, {call} calls", speeds_of(programs, library, call)
    ours = speeds_of(programs, OURS)
    for peer in peers:
        theirs = speeds_of(programs, peer)
        yield f"{OURS} over {peer}", {n: ours[n] / theirs[n] for n in ours if n in theirs}
        better = {name: speed / max(theirs.get(name, 1), 1) for name, speed in ours.items()}
        yield f"{OURS} over the better of {peer} and {baseline}", better


def print_summary(programs, peers, baseline):
    print()
    for library in OURS, *peers:
        faults = Counter(best_of(records[library]).get("fault") for records in programs.values())
        others = "".join(f"; {fault}: {faults[fault]}" for fault in FAULTS if faults[fault])
        print(f"{library}: {faults[None]} of {len(programs)} are right{others}.")
    print("\n| | programs | geometric mean | below 0.9 | lowest |\n|---|--:|--:|--:|---|")
    for title, ratios in comparisons(programs, peers, baseline):
        if ratios:
            mean, worst = geometric_mean(ratios.values()), min(ratios, key=ratios.get)
            below = sum(ratio < 0.9 for ratio in ratios.values())
            print(
                f"| {title} | {len(ratios)} | {mean:.3g} | {below} | {ratios[worst]:.2g}, {worst} |"
            )
