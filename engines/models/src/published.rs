//! The configs of published models: H-Net's, which come without one, and sizes for random weights.

use serde_json::{Value, json};
use titan_checkpoint::Config;

type Published = (&'static str, fn() -> Value);

const MODELS: [Published; 15] = [
    ("hnet_1stage_L", || hnet(22, &[1024, 1536], &[0, 4096])),
    ("hnet_1stage_XL", || hnet(24, &[1024, 2048], &[0, 5504])),
    ("hnet_2stage_L", || hnet(26, &[1024, 1024, 1536], &[0, 2816, 4096])),
    ("hnet_2stage_XL", || hnet(27, &[1024, 1536, 2048], &[0, 4096, 5504])),
    ("hnet_2stage_XL_code", || hnet(28, &[1024, 1536, 2048], &[0, 4096, 5504])),
    ("hnet_2stage_XL_chinese", || hnet(30, &[1024, 1536, 2048], &[0, 4096, 5504])),
    ("Bolmo-1B", || bolmo(16, [2048, 8192, 2816], json!(vec!["full_attention"; 16]))),
    ("Bolmo-7B", || bolmo(32, [4096, 11008, 5504], Value::Null)),
    ("pythia-70m", || pythia(6, 512, 8, 50304)),
    ("pythia-160m", || pythia(12, 768, 12, 50304)),
    ("pythia-410m", || pythia(24, 1024, 16, 50304)),
    ("pythia-1b", || pythia(16, 2048, 8, 50304)),
    ("pythia-1.4b", || pythia(24, 2048, 16, 50304)),
    ("pythia-2.8b", || pythia(32, 2560, 32, 50304)),
    ("pythia-6.9b", || pythia(32, 4096, 32, 50432)),
];

/// The models that `random:NAME` may name.
pub fn random_names() -> Vec<&'static str> {
    MODELS.map(|(name, _)| name).into()
}

/// In any letter case.
pub(crate) fn config(name: &str) -> Option<Config> {
    let (_, config) = MODELS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
    config().as_object().cloned().map(Config)
}

fn hnet(inner_layers: usize, widths: &[usize], mlp_widths: &[usize]) -> Value {
    const HEADS: usize = 16;
    let inner = json!([format!("T{inner_layers}")]);
    let (inner, windows) = match widths.len() {
        2 => (inner, json!([1023, -1])),
        _ => (json!(["T1m4", inner, "m4T1"]), json!([1023, 1023, -1])),
    };
    json!({
        "arch_layout": ["m4", inner, "m4"],
        "d_model": widths,
        "d_intermediate": mlp_widths,
        "vocab_size": 256,
        "ssm_cfg": {"d_conv": 4, "d_state": 128, "expand": 2},
        "attn_cfg": {
            "num_heads": vec![HEADS; widths.len()],
            "rotary_emb_dim": widths.iter().map(|width| width / HEADS / 2).collect::<Vec<_>>(),
            "window_size": windows,
        },
    })
}

fn bolmo(layers: usize, [width, mlp_width, local_mlp_width]: [usize; 3], types: Value) -> Value {
    json!({
        "model_type": "bolmo",
        "hidden_size": width,
        "intermediate_size": mlp_width,
        "local_intermediate_size": local_mlp_width,
        "num_hidden_layers": layers,
        "num_attention_heads": width / 128,
        "num_local_encoder_layers": 1,
        "num_local_decoder_layers": 4,
        "num_local_heads": 16,
        "rms_norm_eps": 1e-6,
        "subword_vocab_size": 100_278,
        "layer_types": types,
        "sliding_window": 4096,
    })
}

fn pythia(layers: usize, width: usize, heads: usize, vocabulary: usize) -> Value {
    json!({
        "model_type": "gpt_neox",
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "vocab_size": vocabulary,
    })
}
