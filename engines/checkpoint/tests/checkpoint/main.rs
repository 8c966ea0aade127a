mod allocation;
mod hub;
mod hub_gguf;
mod hub_parts;
mod mock_hub;
mod support;
mod torch;
