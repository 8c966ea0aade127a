//! One file, or one folder, for each family.

use crate::family::Family;

mod bolmo;
pub mod gpt_neox;
mod gpt_oss;
mod granite;
pub mod hnet;
mod mixtral;
mod olmoe;
mod qwen2_moe;
mod qwen3_moe;

pub const FAMILIES: [&Family; 9] = [
    &gpt_oss::FAMILY,
    &granite::FAMILY,
    &mixtral::FAMILY,
    &olmoe::FAMILY,
    &qwen2_moe::FAMILY,
    &qwen3_moe::FAMILY,
    &bolmo::FAMILY,
    &gpt_neox::FAMILY,
    &hnet::FAMILY,
];
