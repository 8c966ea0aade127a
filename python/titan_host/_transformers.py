"""Traces of any mixture-of-experts model that transformers runs.

Its blocks have a module `experts`, which is called with the indices of the experts to run. Those
are the picks, whatever the router did. The router is the module beside it that gave those indices.
"""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from ._errors import ModelError, UsageError
from ._flags import StrPath
from ._trace import Trace

# torch is optional, so its tensors and modules have no types here.
Tensor = Any
Module = Any
# How far below all the others an expert is put that the router ruled out.
MARGIN = 1e-3


@dataclass
class Call:
    module: Module
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    output: Any


@dataclass
class Layer:
    """One layer's routing of one text."""

    router: Call
    # None if the router has a norm of its own.
    norm: Module | None
    residual: Tensor  # [rows, hidden size]
    picks: Tensor  # [rows, top-k], in any order
    expert_parameters: int

    def logits(self, residual: Tensor) -> Tensor:
        """What this layer would make of a residual, as `wit/` defines logits."""
        router, original = self.router, self.router.arguments[0]
        normed = residual if self.norm is None else self.norm(residual)
        output = router.module(
            normed.reshape(original.shape).to(original), *router.arguments[1:], **router.keywords
        )
        scores = max(tensors(output, floats=True), key=lambda it: it.shape[-1])
        scores, picks = rows(scores).float(), tensors(output, floats=False)
        logits = self.ranking(scores)
        return below_picks(logits, rows(picks[0])) if picks else logits

    def ranking(self, scores: Tensor) -> Tensor:
        router = self.router
        stored = [it for name, it in router.module.state_dict().items() if is_choice_bias(name)]
        given = tensors((*router.arguments[1:], *router.keywords.values()), floats=True)
        biases = [it.float().flatten() for it in stored + given if it.numel() == scores.shape[-1]]
        is_softmax = scores.min() >= 0 and (scores.sum(-1) - 1).abs().max() < 1e-2
        if biases:
            chances = scores if is_softmax else scores.sigmoid()
            return (chances + biases[0] - biases[0].min()).clamp(min=1e-30).log()
        return scores.clamp(min=1e-30).log() if is_softmax else scores


def trace_transformers(
    model: Module,
    inputs: Iterable[str | Sequence[int]],
    out: StrPath = "trace.safetensors",
    *,
    tokenizer: Any = None,
    lookahead_depth: int = 0,
    hidden: bool = False,
    split: str | Sequence[str] | None = None,
    expert_bytes: int | None = None,
) -> Trace:
    """Traces a loaded model as if it wrote each of the inputs, which are texts or token ids.

    The last third of them is held out, unless `split` names the split of all or of each. Texts
    need a `tokenizer`, which by default is the model's own. `expert_bytes` is what one miss
    reads; by default, an expert at 4.5 bits a weight.
    """
    import torch

    texts = token_ids(model, [inputs] if isinstance(inputs, str) else list(inputs), tokenizer)
    splits = splits_of(split, len(texts))
    parts: dict[str, list[Tensor]] = {}
    was_training = model.training
    try:
        with torch.no_grad():
            for ids in texts:
                layers = routing_of(model.eval(), ids)
                for name, array in arrays_of(layers, ids, lookahead_depth, hidden).items():
                    parts.setdefault(name, []).append(array.cpu())
    finally:
        model.train(was_training)
    arrays = {name: torch.cat(pieces).numpy() for name, pieces in parts.items()}
    experts = arrays["logits"].shape[-1]
    return Trace.write(
        out,
        arrays,
        experts=experts,
        sequences=[{"rows": len(ids), "split": it} for ids, it in zip(texts, splits, strict=True)],
        model=model.name_or_path.rstrip("/").rpartition("/")[2] or model.config.model_type,
        expert_bytes=expert_bytes or layers[0].expert_parameters // experts * 9 // 16,
        hidden_size=layers[0].residual.shape[-1],
        vocabulary=model.config.get_text_config().vocab_size,
    )


def token_ids(model: Module, inputs: list[Any], tokenizer: Any) -> list[Tensor]:
    import torch

    if tokenizer is None and any(isinstance(it, str) for it in inputs):
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(model.name_or_path)
    listed = [tokenizer(it)["input_ids"] if isinstance(it, str) else it for it in inputs]
    texts = [torch.as_tensor(ids, dtype=torch.int64, device=model.device) for ids in listed]
    if not texts or any(ids.ndim != 1 or len(ids) == 0 for ids in texts):
        raise UsageError("expected at least one text or list of token ids, and none empty")
    return texts


def splits_of(split: str | Sequence[str] | None, count: int) -> list[str]:
    if split is None:
        return ["fit" if index < 2 * count // 3 else "heldout" for index in range(count)]
    splits = [split] * count if isinstance(split, str) else list(split)
    if len(splits) != count or not set(splits) <= {"fit", "heldout"}:
        raise UsageError(f'`split` must be "fit" or "heldout", or a list of {count} of those')
    return splits


def routing_of(model: Module, ids: Tensor) -> list[Layer]:
    """Runs the model, and finds each layer's routing among the calls that it made."""
    blocks = [it for it in model.modules() if "experts" in dict(it.named_children())]
    experts = {block.experts for block in blocks}
    norms = {it for it in model.modules() if "norm" in type(it).__name__.lower()}
    layers: list[Layer] = []
    # Since the last layer's experts.
    calls: list[Call] = []

    def hear(module: Module, arguments: Any, keywords: Any, output: Any) -> None:
        calls.append(Call(module, arguments, keywords, output))
        if module in experts:
            layers.append(layer_of(calls, norms))
            calls.clear()

    with ExitStack() as hooks:
        for module in norms | {child for block in blocks for child in block.children()}:
            hooks.enter_context(module.register_forward_hook(hear, with_kwargs=True))
        model(input_ids=ids[None], use_cache=False)
    if not layers:
        raise ModelError(f"{type(model).__name__} called no module named `experts`")
    return layers


def layer_of(calls: list[Call], norms: set[Module]) -> Layer:
    *earlier, experts = calls
    name = type(experts.module).__name__
    given = tensors((*experts.arguments, *experts.keywords.values()), floats=False)
    if not given:
        raise ModelError(f"{name} is not given the indices of its experts, so it cannot be traced")
    picks = rows(given[0])

    def is_router(call: Call) -> bool:
        named = tensors(call.output, floats=False)
        if named:
            return any(it.numel() == picks.numel() for it in named)
        width = getattr(experts.module, "num_experts", None)
        return any(it.shape[-1] == width for it in tensors(call.output, floats=True))

    others = [call for call in earlier if call.module not in norms and call.arguments]
    router = next(filter(is_router, reversed(others)), None)
    if router is None:
        raise ModelError(f"no module beside {name} is a router that this can follow")
    routed = router.arguments[0]
    feeds = [it for it in earlier if it.module in norms and shares_memory(it.output, routed)]
    residual = feeds[-1].arguments[0] if feeds else routed
    parameters = sum(it.numel() for it in experts.module.parameters())
    norm = feeds[-1].module if feeds else None
    return Layer(router, norm, rows(residual).clone(), picks.clone(), parameters)


def arrays_of(layers: list[Layer], ids: Tensor, depth: int, hidden: bool) -> dict[str, Tensor]:
    import torch

    def ahead(index: int, distance: int) -> Tensor:
        if index + distance >= len(layers):
            return torch.zeros_like(logits[0])
        target = layers[index + distance]
        return target.logits(layers[index].residual.to(target.residual)).cpu()

    logits = [below_picks(it.logits(it.residual), it.picks).cpu() for it in layers]
    picks = [
        it.picks.cpu().gather(1, own.gather(1, it.picks.cpu()).argsort(descending=True))
        for it, own in zip(layers, logits, strict=True)
    ]
    arrays = {"tokens": ids.int(), "picks": torch.stack(picks, 1).int()}
    arrays["logits"] = torch.stack(logits, 1)
    if depth > 0:
        distances = range(1, depth + 1)
        each = [torch.stack([ahead(at, it) for it in distances], 1) for at in range(len(layers))]
        arrays["lookahead"] = torch.stack(each, 1)
    if hidden:
        arrays["hidden"] = torch.stack([it.residual.float().cpu() for it in layers], 1)
    return arrays


def below_picks(logits: Tensor, picks: Tensor) -> Tensor:
    """Lowers the experts that outscore a pick, as those of a group that was ruled out may."""
    least = logits.gather(1, picks).min(-1, keepdim=True).values
    is_passed_over = (logits > least).scatter(1, picks, False)
    return logits.where(~is_passed_over, logits.min(-1, keepdim=True).values - MARGIN)


def tensors(values: Any, floats: bool) -> list[Tensor]:
    import torch

    items = values if isinstance(values, tuple | list) else [values]
    return [it for it in items if torch.is_tensor(it) and it.is_floating_point() == floats]


def rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1, tensor.shape[-1])


def shares_memory(output: Any, tensor: Tensor) -> bool:
    return any(it.data_ptr() == tensor.data_ptr() for it in tensors(output, floats=True))


def is_choice_bias(name: str) -> bool:
    """A bias that only steers the choice of experts, unlike a linear layer's."""
    return name.endswith(("e_score_correction_bias", "expert_bias"))
