//! The bundled plugins that take the roles which the user leaves open.

use titan_hooks::ModelShape;
use titan_models::Model;
use titan_ops::Scoring;

/// The policy that runs unless another is given. The memory of `learned`, and its time for a token,
/// grow with the square of the experts in a layer.
pub const DEFAULT_POLICY: PolicyBySize =
    PolicyBySize { few_experts: "learned", limit: 128, many_experts: PLAIN_POLICY };
/// Also stands in for the default where there are no router probabilities.
pub const PLAIN_POLICY: &str = "lfu-decay";
pub const DEFAULT_PREDICTOR: &str = "lookahead";
/// The rerouter that `--lossy` takes unless another is given. `thrift` replaces only picks of little
/// weight, and a sigmoid router weighs its picks nearly alike.
pub const DEFAULT_REROUTER: RerouterByScoring =
    RerouterByScoring { softmax: "thrift", sigmoid: "cache-prior" };

/// For a user who named the default policy and no pool, and might expect the default run.
pub fn warn_of_changed_pool(policy: &str) {
    tracing::warn!(
        "naming `{policy}` gives each layer its own pool, while as the default it has one for all; \
         choose with --pool"
    );
}

/// A choice of policy by the number of experts in a layer.
pub struct PolicyBySize {
    /// The policy for up to `limit` of them.
    pub few_experts: &'static str,
    limit: u32,
    many_experts: &'static str,
}

impl PolicyBySize {
    /// The bundled name for a model of this shape.
    pub fn choose(&self, model: ModelShape) -> &'static str {
        if model.experts <= self.limit { self.few_experts } else { self.many_experts }
    }
}

/// A choice of rerouter by how the model's routers score experts.
pub struct RerouterByScoring {
    /// The rerouter for softmax routers.
    pub softmax: &'static str,
    sigmoid: &'static str,
}

impl RerouterByScoring {
    /// The bundled name for this model.
    pub fn choose(&self, model: &Model) -> &'static str {
        match model.manifest.expert_layers.first().map(|layer| layer.rule.scoring) {
            Some(Scoring::Sigmoid { .. }) => self.sigmoid,
            Some(Scoring::Softmax) | None => self.softmax,
        }
    }
}
