"""Trains a small network to correct the next layer's early logits, and measures what it gains.

Usage: python predictor.py [MODEL]
"""

import sys

import titan_host as titan
import torch

model = sys.argv[1] if len(sys.argv) > 1 else None
torch.manual_seed(0)
trace = titan.record("trace.safetensors", model=model, limit=18, max_tokens=48, lookahead_depth=1)
assert trace.lookahead is not None and trace.logits is not None

# The features at a layer are its own logits and the next layer's early ones.
fit = trace.rows("fit")
early, own = torch.tensor(trace.lookahead[fit, :-1, 0]), torch.tensor(trace.logits[fit, :-1])
picked = torch.zeros_like(early).scatter(2, torch.tensor(trace.picks[fit, 1:]), 1.0)
layers, experts = early.shape[1:]
networks = torch.nn.ModuleList(
    torch.nn.Sequential(
        torch.nn.Linear(2 * experts, 64), torch.nn.ReLU(), torch.nn.Linear(64, experts)
    )
    for _ in range(layers)
)


def chances(layer: int, early: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
    return (4 * early + networks[layer](torch.cat([early, own], -1))).sigmoid()


optimiser = torch.optim.AdamW(networks.parameters(), lr=0.01)
for _ in range(100):
    guessed = torch.stack([chances(at, early[:, at], own[:, at]) for at in range(layers)], 1)
    optimiser.zero_grad()
    torch.nn.functional.binary_cross_entropy(guessed, picked).backward()
    optimiser.step()
torch.set_num_threads(1)


class Mlp(titan.Predictor):
    needs = ("lookahead",)

    def on_routing(self, layer: int, picks: list[int]) -> list[titan.Guess]:
        if layer == layers:
            return []
        with torch.no_grad():
            logits = [torch.tensor(titan.routing.lookahead(at)) for at in (layer + 1, layer)]
            scores = chances(layer, *logits).tolist()
        return [titan.Guess(layer + 1, expert, score) for expert, score in enumerate(scores)]


results = titan.simulate(trace=trace, plugins=[Mlp(), "lookahead"], split="heldout")
changes = titan.compare(results, baseline="lookahead")
print(changes.filter(regex="^capacity|^recall_|^predicted_tps_verdict").round(3).to_string())
titan.report(results, "report", baseline="lookahead", label={"mlp": "MLP (ours)"})
with titan.Model(model, plugins=[Mlp()], capacity=experts // 2, strict=True) as live:
    print(live.generate("Why is the sky blue?", max_tokens=32).prefetch)
