"""Decoding from disk on held-out prompts, against the floor that the machine sets just then."""

import statistics
from collections import defaultdict

from table import compare, heading, row

from engines import Argument, Record, Titan

CAPACITIES = (12, 16, 24)
# The trained predictors to compare, each with its guesses per layer.
PREDICTORS = (
    ("none", 8),
    ("probe", 8),
    ("probe", 16),
    ("probe2", 8),
    ("probe3", 8),
    ("transition2", 8),
    ("transition2t50", 16),
)


def speed(runs: list[Record]) -> float:
    return float(total(runs, "tokens") / total(runs, "time_s"))


def total(runs: list[Record], name: str) -> float:
    return float(sum(run["decode"][name] for run in runs))


def plugin_share(runs: list[Record]) -> float:
    plugins = sum(plugin["time_s"] for run in runs for plugin in run["plugins"])
    return float(plugins / sum(run["total_s"] for run in runs))


def measure(titan: Titan, repeats: int) -> None:
    pairs: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    floors: defaultdict[int, list[tuple[float, float]]] = defaultdict(list)
    shares, disk_rates = [], []
    for _ in range(repeats):
        disk_rates.append(titan.disk_rate())
        resident = speed(titan.held_out("--capacity", "all"))
        for capacity in CAPACITIES:
            slots: list[Argument] = ["--capacity", capacity]
            default, unaided = titan.held_out(*slots), titan.held_out(*slots, "--plugin", "none")
            # The bytes are those without a predictor, so that wasted reads cannot lower the bar.
            from_disk = disk_rates[-1] * total(unaided, "tokens") / total(unaided, "ssd_bytes")
            floors[capacity].append((speed(default), min(resident, from_disk)))
            pairs[f"{capacity} slots: no predictor"].append((speed(default), speed(unaided)))
            if capacity == 16:
                plain = titan.held_out(*slots, "--pool", "layer", "--plugin=lru", "--plugin=none")
                name = "16 slots: per-layer `lru`, no predictor"
                pairs[name].append((speed(default), speed(plain)))
                shares.append(plugin_share(default))

    heading("Cold decode (tok/s)", "Defaults", "Floor", "Share")
    for capacity, rounds in floors.items():
        compare(f"{capacity} slots", rounds)
    heading("Cold decode (tok/s), against", "Defaults", "Other", "Ratio")
    for name, rounds in pairs.items():
        compare(name, rounds)
    row("The plugins' share of the time, 16 slots", f"{statistics.median(shares):.1%}")
    row("The disk's rate (GB/s)", f"{statistics.median(disk_rates) / 1e9:.2f}")


def predictors_under_lru(titan: Titan, repeats: int) -> None:
    """With 16 slots in each layer."""
    setting = ["--capacity=16", "--pool=layer", "--plugin=lru"]
    runs: defaultdict[tuple[str, int, bool], list[Record]] = defaultdict(list)
    for _ in range(repeats):
        for name, m in PREDICTORS:
            flags = [*setting, f"--plugin={name}", f"--m={m}"]
            runs[name, m, False] += titan.held_out(*flags)
            if name != "none":
                runs[name, m, True] += titan.held_out(*flags, "--issue-all")

    def median(records: list[Record], name: str, digits: int, scale: float = 1) -> str:
        return f"{scale * statistics.median(it[name] for it in records):.{digits}f}"

    columns = ["tok/s", "p95 ITL ms", "Hit rate", "Stall s", "TTFT ms", "MB per token"]
    heading("Predictor", "m", *columns, "tok/s with `--issue-all`")
    for name, m in PREDICTORS:
        records, eager = runs[name, m, False], runs[name, m, True]
        hit_rate = statistics.median(it["decode"]["hit_rate"] for it in records)
        row(
            f"`{name}`",
            str(m) if eager else "",
            median(records, "gen_tps", 1),
            median(records, "itl_ms_p95", 1),
            f"{hit_rate:.3f}",
            median(records, "stall_s", 2),
            median(records, "ttft_ms", 0),
            median(records, "bytes_per_token", 0, 1e-6),
            median(eager, "gen_tps", 1) if eager else "",
        )
