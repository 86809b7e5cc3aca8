"""Parts that note what a run gives them."""

import torch

import rlkit


class Witness(torch.nn.Module):
    """An encoder that notes the observations of each minibatch that it is trained on."""

    def __init__(self, spec, minibatches):
        super().__init__()
        self.minibatches = minibatches
        self.layer = torch.nn.Linear(spec.observation_shape[0], 2)

    def forward(self, obs):
        if torch.is_grad_enabled():
            self.minibatches.append([tuple(row) for row in obs.int().tolist()])
        return self.layer(obs).tanh()


def witnessed(minibatches):
    return {
        "model.custom_model": "tests.witness:Witness",
        "model.custom_model_config": {"minibatches": minibatches},
        "model.vf_share_layers": True,
    }


class Threads:
    @rlkit.hookimpl
    def on_iteration_end(self):
        return {"count": torch.get_num_threads()}
