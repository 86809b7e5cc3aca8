pendulum-ppo:
    env: Pendulum-v0
    run: PPO
    stop:
        env_runners/episode_return_mean: -400
        timesteps_total: 400000
    config:
        framework: tf
        train_batch_size: 512
        vf_clip_param: 10.0
        num_workers: 4
        num_env_runners: 0
        num_envs_per_worker: 20
        lambda: 0.1
        gamma: 0.95
        lr: {grid_search: [3e-4, 1e-3]}
        sgd_minibatch_size: 64
        num_sgd_iter: 6
        observation_filter: MeanStdFilter
        model:
            fcnet_activation: relu
            fcnet_hiddens:
                grid_search: [[32], [16, 16]]
