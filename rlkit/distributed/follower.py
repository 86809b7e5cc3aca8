"""Every learner but the first: `python -m rlkit.distributed.follower STORE RANK COUNT PARENT`."""

import os
import pickle
import sys
from contextlib import suppress

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FileStore, Store

from rlkit.distributed.learners import messages, tensor_group
from rlkit.interrupts import leave_signals_to_the_run
from rlkit.job import Job
from rlkit.learning.choice import make_learner
from rlkit.learning.group import LearnerLostError
from rlkit.learning.run import NoControls
from rlkit.learning.threads import ThreadLimits
from rlkit.models.factory import build_network
from rlkit.planning.budget import Progress
from rlkit.plugins.callbacks import implementing
from rlkit.processes import die_with_parent


def follow(store: Store | None, rank: int, count: int, local_rank: int) -> None:
    leave_signals_to_the_run()
    with messages(store, rank, count), suppress(LearnerLostError):  # the first one reports that
        dist.broadcast_object_list(box := [b""])
        job: Job = pickle.loads(box[0])
        device = job.plan.paths.device
        if device != "cpu":
            device = f"cuda:{(torch.device(device).index or 0) + local_rank}"
        group, learners = tensor_group(device), {}
        models = {name: build_network(policy, device) for name, policy in job.policies.items()}
        with ThreadLimits(job.config, job.policies.values()).applied():
            for policy in job.trained_policies:
                parts = models[policy.name], Progress(), group, NoControls()
                learner = learners[policy.name] = make_learner(job, policy, *parts)
                for callback in implementing(learner.callbacks, "on_run_start"):
                    callback.call("on_run_start", run=learner.run)
            while (request := group.broadcast()) is not None:
                learners[request.policy].run_update(request)


def main() -> None:
    rank, count, parent = map(int, sys.argv[2:])
    die_with_parent(parent)
    sys.path[:] = pickle.load(sys.stdin.buffer)
    store = FileStore(sys.argv[1], -1)
    store.set(f"ready {rank}", "")
    follow(store, rank, count, local_rank=rank)
    os._exit(0)  # unloading torch would keep the run waiting


if __name__ == "__main__":
    main()
