"""PEARL (Rakelly, Zhou, Quillen, Finn and Levine, 2019; arXiv 1903.08254)."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.lax import stop_gradient
from jaxtyping import Array, Float, PRNGKeyArray

from offbeat.algorithms.meta import ControllerOutputs, MetaAlgorithm, Networks
from offbeat.base.settings import setting
from offbeat.learner.algorithm import Spec
from offbeat.nn.actors import SquashedActor
from offbeat.nn.critics import lowest_q, make_critics, q_values


@dataclass(frozen=True, kw_only=True)
class PEARL(MetaAlgorithm):
    """PEARL: infer a task from a few episodes, and give the motor actions that suit it."""

    name = "pearl"

    policy_std_reg_coeff: float = setting(
        1e-3, "The weight of the penalty on the squares of the controller's log σ.", at_least=0
    )

    def init_controller(self, key: PRNGKeyArray, inputs: int, spec: Spec) -> Networks:
        actor_key, critics_key = jax.random.split(key)
        actions, hidden = spec.action_size, self.widths(spec)
        return {
            "actor": SquashedActor(
                self._controller_network(actor_key, (inputs, *hidden, 2 * actions), spec)
            ),
            "critics": make_critics(
                spec.mlp, critics_key, inputs, spec.actions, hidden, self.layer_norm
            ),
        }

    def controller_outputs(
        self,
        networks: Networks,
        inputs: Float[Array, "batch inputs"],
        actions: Float[Array, "batch action"],
        key: PRNGKeyArray,
    ) -> ControllerOutputs:
        policy = networks["actor"](stop_gradient(inputs))
        drawn, log_densities = policy.sample(jax.random.normal(key, actions.shape))
        return ControllerOutputs(
            q=q_values(networks["critics"], inputs, actions),
            expected_q=lowest_q(stop_gradient(networks["critics"]), stop_gradient(inputs), drawn),
            entropies=-log_densities,
            penalty=self.policy_mean_reg_coeff * jnp.square(policy.mean).mean()
            + self.policy_std_reg_coeff * jnp.square(policy.log_std).mean(),
        )
