"""Warnings about an env that trains without error, but probably not as was meant."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from rlkit.envs.info import PolicySpec
from rlkit.envs.spaces.nested import spell_path
from rlkit.envs.spaces.observations import LARGEST_WHOLE
from rlkit.envs.vector.tensors import on_host
from rlkit.errors import did_you_mean
from rlkit.job import Job
from rlkit.messages import logger, rounded
from rlkit.sampling.episodes import Episodes
from rlkit.sampling.sampler import Sample

_LONG_STEPS = 2000
"""Of each env copy."""
_MOST_ROWS, _MOST_IMAGES, _ROWS_FOR_A_SCALE = 1024, 32, 128
_LARGE, _HUGE_RATIO = 50, 100
_NEAR_A_BOUND, _LARGEST_CODE = 0.99, 15


class Diagnostics:
    """Warns once about each oddity in the env's steps. It checks observations ever more rarely."""

    def __init__(self, job: Job, episodes: Episodes) -> None:
        self._job, self._episodes = job, episodes
        self.said: dict[str, str] = {}
        """The warnings so far, by topic."""
        self._noted: set[str] = set()
        self._latest: Sample | None = None
        self._steps = self._next_look = self._steps_at_an_end = 0
        self._seen: dict[str, list[np.ndarray]] = {}

    def after_sampling(self, sample: Sample) -> None:
        plan, size = self._job.plan.sampling, sample.env_steps
        self._steps, self._latest = self._steps + size, sample
        if plan.mode == "whole_episodes" and not self._job.plan.replays:
            size = sample.agent_steps if plan.counts_agent_steps else size
            if size > 2 * plan.batch_size:
                fewer = "Use fewer env copies, or set" if plan.env_copies > 1 else "Set"
                self._say(
                    "size",
                    f"whole episodes made a batch of {size} steps, for {plan.batch_size} requested."
                    f" {fewer} env.horizon or batch_mode=truncate_episodes.",
                )
        if self._steps >= self._next_look:
            for name, batch in sample.batches.items():
                self._look(self._job.policies[name].spec, batch["obs"])

    def take_metrics(self, policy: str) -> dict[str, Any]:
        """Return the largest share of the latest batch that one Box action spent at one bound."""
        actions = self._job.policies[policy].spec.env.actions
        batch = self._latest and self._latest.batches.get(policy)
        is_bounded = all(getattr(part, "is_bounded", True) for _, part in actions.leaves)
        if not (batch and actions.continuous and is_bounded):
            return {}
        column = batch["action"][:, len(actions.choices) :]
        values = column if isinstance(column, torch.Tensor) else torch.from_numpy(column)
        counts = torch.cat([values > _NEAR_A_BOUND, values < -_NEAR_A_BOUND], 1).sum(0)
        return {"train/actions_at_a_bound": counts.max().double() / batch.size}

    def after_iteration(self, metrics: dict[str, float]) -> None:
        self._latest = None
        if self._job.plan.is_offline:
            return
        if metrics["batch/episodes"]:
            self._steps_at_an_end = self._steps
        waited = (self._steps - self._steps_at_an_end) // self._job.plan.sampling.env_copies
        if waited >= _LONG_STEPS and not self._job.env.horizon:
            self._say(
                "endless",
                f"no episode has ended in {waited:,} steps of each env copy, so no new return is "
                "logged. If they never end, set env.horizon.",
            )
        if metrics["batch/episodes"] or waited >= _LONG_STEPS:
            self.check_info_keys()

    def check_info_keys(self) -> None:
        names = sorted(self._episodes.info_names)
        for key in self._job.env.info_keys if self._steps else ():
            if key not in names:
                self._say(
                    f"info.{key}",
                    f"env.info_keys: no info has had '{key}' in {self._steps:,} steps, so it "
                    f"counts as 0.{did_you_mean(key, names)} They have had: "
                    f"{', '.join(names) or 'nothing'}.",
                )

    def _look(self, spec: PolicySpec, obs: Any) -> None:
        codec, seen = spec.env.observations, self._seen.setdefault(spec.name, [])
        rows = np.ascontiguousarray(on_host(obs[:: -(-len(obs) // _MOST_ROWS)]))
        if codec.bytes and self._steps >= _ROWS_FOR_A_SCALE:
            self._look_for_codes(spec, rows[:: -(-len(rows) // _MOST_IMAGES)])
        if self._job.policies[spec.name].config.model.custom_model is not None:
            self._look_for_ids(spec, rows)
        if codec.floats:
            seen.append(codec.float_region(rows)[:, codec.mask_size :])
        if seen and sum(map(len, seen)) < _ROWS_FOR_A_SCALE:
            return
        self._next_look = 2 * self._steps
        if seen:
            for topic, problem in self._problems(spec, np.concatenate(self._seen.pop(spec.name))):
                self._say(topic, problem)

    def _look_for_ids(self, spec: PolicySpec, rows: np.ndarray) -> None:
        """Say where a space's type may not tell whether the user's model reads sizes or ids."""
        normalize = self._job.policies[spec.name].config.env.normalize_obs
        is_chosen = "env.normalize_obs" in self._job.config.chosen
        if not normalize or self._steps < _ROWS_FOR_A_SCALE:
            return
        features = spec.env.observations.flatten(rows[:: -(-len(rows) // _ROWS_FOR_A_SCALE)])
        for path, part in spec.env.observations.leaves:
            if part.has_pixels or not isinstance(part.space, spaces.Box):
                continue
            values, name = features[:, part.span], f"observation{spell_path(path)}"
            largest, is_raw = abs(values).max(initial=0), not part.is_standardized(normalize)
            is_whole = not (values % 1).any()
            if is_raw and largest > LARGEST_WHOLE:
                self._say(
                    "ids",
                    f"{name} reaches {largest:.3g}, and the model gets it as float32, which rounds "
                    f"whole numbers above {LARGEST_WHOLE:,}. Number ids from 0, and give a size "
                    "or a time a Box of floats.",
                )
            elif is_chosen and is_raw and largest >= _LARGE:
                self._note(
                    f"{name} may hold ids, so the custom model gets it unscaled. If its values are "
                    "sizes, such as counts, set env.normalize_obs=true."
                )
            elif is_chosen and part.holds_floats and np.ptp(values, axis=0).any() and is_whole:
                self._note(
                    f"{name} holds whole numbers in a Box of floats, so the custom model gets it "
                    "standardised. If they are ids or flags, give the Box an integer dtype."
                )

    def _look_for_codes(self, spec: PolicySpec, rows: np.ndarray) -> None:
        if self._job.config.env.normalize_obs:
            return
        features = spec.env.observations.flatten(rows)
        for path, part in spec.env.observations.leaves:
            is_scaled = part.is_image and part.spans_a_byte
            if is_scaled and 0 < (largest := features[:, part.span].max()) <= _LARGEST_CODE:
                self._say(
                    "codes",
                    f"observation{spell_path(path)} is declared as an image of 0 to 255, and holds "
                    f"nothing above {largest:.0f}, so scaling it leaves it almost black. If "
                    "those are codes, set env.normalize_obs=true, or make them one-hot.",
                )

    def _problems(self, spec: PolicySpec, features: np.ndarray) -> Iterator[tuple[str, str]]:
        sizes: dict[str, float] = {}
        for path, part in spec.env.observations.leaves:
            if part.is_bytes or not isinstance(part.space, spaces.Box):
                continue
            values, name = features[:, part.span].astype(float), f"observation{spell_path(path)}"
            low, high = (np.ravel(x).astype(float) for x in (part.space.low, part.space.high))
            slack = 1e-4 * np.maximum(1, abs(values))
            for row, i in np.argwhere((values < low - slack) | (values > high + slack))[:1]:
                yield (
                    "bounds",
                    f"{name}[{i}] was {values[row, i]:.4g}, outside its Box of {low[i]:.4g} to "
                    f"{high[i]:.4g}. Nothing is clipped. If the env means it, widen the space.",
                )
            if not part.is_image and (varying := np.flatnonzero(np.ptp(values, axis=0))).size:
                size = np.sqrt(np.square(values[:, varying]).mean(0))
                sizes |= {f"{name}[{varying[i]}]": size[i] for i in (size.argmin(), size.argmax())}
        if sizes and not self._job.config.env.normalize_obs:
            small, large = min(sizes, key=sizes.__getitem__), max(sizes, key=sizes.__getitem__)
            if sizes[large] >= max(_LARGE, _HUGE_RATIO * sizes[small]):
                yield (
                    "scale",
                    f"{large} is about {rounded(sizes[large], 3)} in size and {small} about "
                    f"{rounded(sizes[small], 3)}, so the first drowns the second. Try "
                    "env.normalize_obs=true.",
                )

    def _note(self, message: str) -> None:
        """Give notice of something that may well be right, and so is no diagnosis."""
        if message not in self._noted:
            self._noted.add(message)
            logger.info(message)

    def _say(self, topic: str, message: str) -> None:
        if topic not in self.said:
            self.said[topic] = message
            logger.warning(message)
