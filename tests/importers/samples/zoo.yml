default:
  n_timesteps: !!float 1e4
  policy: 'MlpPolicy'

atari:
  env_wrapper:
    - stable_baselines3.common.atari_wrappers.AtariWrapper
  frame_stack: 4
  policy: 'CnnPolicy'
  n_timesteps: 1e7

Pendulum-v1: &shared
  n_envs: 3
  n_timesteps: !!float 2e5
  policy: 'MlpPolicy'
  n_steps: 20
  batch_size: 30
  learning_rate: lin_3e-4
  clip_range: lin_0.1
  use_sde: True
  target_kl: 0.02
  frame_stack: 2
  normalize: "{'norm_obs': True, 'norm_reward': False}"
  env_wrapper:
    - gymnasium.wrappers.common.TimeLimit:
        max_episode_steps: 50
  policy_kwargs: "dict(
                    activation_fn=nn.ReLU, ortho_init=False,
                    net_arch=dict(pi=[32, 16], vf=[32, 16])
                  )"

MountainCarContinuous-v0:
  <<: *shared
  normalize: true
  mystery: 1
