"""Traces of transformers' models, against the experts whose weights made a difference."""

import numpy as np
import pytest
import titan_host as titan
import torch
import transformers
from conftest import FIXTURES

IDS = [[3, 17, 42, 9, 28, 5], [11, 7, 30]]
FAMILIES = ["granite-tiny", "mixtral", "olmoe", "qwen3-moe", "gpt-oss", "gemma4"]
FAMILIES += ["lfm2-moe", "glm4-moe-groups"]


def load(family):
    if family != "deepseek-v3":
        return transformers.AutoModelForCausalLM.from_pretrained(FIXTURES / family).float()
    config = transformers.DeepseekV3Config(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=32,
        moe_intermediate_size=16,
        num_hidden_layers=4,
        first_k_dense_replace=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        n_routed_experts=16,
        num_experts_per_tok=3,
        n_group=4,
        topk_group=2,
        kv_lora_rank=8,
        q_lora_rank=8,
        qk_rope_head_dim=4,
        qk_nope_head_dim=4,
        v_head_dim=4,
    )
    torch.manual_seed(0)
    model = transformers.DeepseekV3ForCausalLM(config).eval()
    for name, tensor in model.state_dict().items():
        if "norm" not in name:
            tensor.normal_(0, 0.3)
    return model


def experts_that_ran(model, ids):
    """For each row and layer, those whose weights the row's output there has a gradient for."""
    outputs, hooks = [], []
    for name, module in model.named_modules():
        if name.endswith(".experts"):
            hooks.append(module.register_forward_hook(lambda it, _, out: outputs.append((it, out))))
    model(input_ids=torch.tensor([ids]), use_cache=False)
    for hook in hooks:
        hook.remove()

    def ran(module, output, row):
        total = output.reshape(len(ids), -1)[row].square().sum()
        [gradient] = torch.autograd.grad(total, module.down_proj, retain_graph=True)
        return gradient.flatten(1).abs().sum(1).nonzero().flatten().tolist()

    return [[ran(*layer, row) for layer in outputs] for row in range(len(ids))]


@pytest.mark.parametrize("family", ["deepseek-v3", *FAMILIES])
def test_a_trace_holds_exactly_the_experts_that_ran(family):
    model = load(family)
    trace = titan.trace_transformers(model, IDS, lookahead_depth=2, hidden=True)
    expected = [row for ids in IDS for row in experts_that_ran(model, ids)]
    assert np.sort(trace.picks).tolist() == expected
    assert (np.argsort(-trace.logits)[..., : trace.picks.shape[-1]] == trace.picks).all()
    assert list(trace.sequences.split) == ["fit", "heldout"]
    assert titan.simulate(trace=trace, plugins=["lookahead"]).recall.min() > 0


def test_the_largest_logits_are_not_what_deepseek_picks():
    model = load("deepseek-v3")
    trace = titan.trace_transformers(model, IDS, hidden=True)
    layer = model.model.layers[1]
    normed = layer.post_attention_layernorm(torch.tensor(trace.hidden[:, 0]))
    naive = (normed @ layer.mlp.gate.weight.T).topk(3).indices
    assert (naive.sort().values.numpy() != np.sort(trace.picks[:, 0])).any()


def test_its_signals_are_those_of_our_own_engine(tmp_path):
    family = "granite-tiny"
    (tmp_path / "text").write_text("The river froze early that year.")
    flags = {"lookahead_depth": 2, "hidden": True}
    ours = titan.record("ours", model=FIXTURES / family, text="text", quant="none", **flags)
    theirs = titan.trace_transformers(load(family), ["The river froze early that year."], **flags)
    assert (ours.tokens == theirs.tokens).all() and (ours.picks == theirs.picks).all()
    np.testing.assert_allclose(ours.hidden, theirs.hidden, atol=1e-3)
    np.testing.assert_allclose(ours.logits, theirs.logits, atol=1e-3)
    np.testing.assert_allclose(ours.lookahead[:, 0], theirs.lookahead[:, 0], atol=1e-3)


def test_a_dense_model_is_refused():
    with pytest.raises(titan.ModelError, match="experts"):
        titan.trace_transformers(load("llama"), IDS)
