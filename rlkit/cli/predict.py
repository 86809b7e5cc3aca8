"""`command=predict`: a saved policy's action beside each row of a table."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from rlkit.atomic import unused_path, write_atomically
from rlkit.config.trust import MODEL_CODE
from rlkit.errors import ConfigError
from rlkit.inference.coverage import stored_coverage
from rlkit.inference.loading import open_asked
from rlkit.inference.predictions import Predictor
from rlkit.logs.csv_file import is_tsv
from rlkit.logs.extended import extended, require_a_table_name
from rlkit.logs.names import plain_name
from rlkit.logs.new_rows import read_new_rows
from rlkit.logs.recorded import with_keys_of_a_recording
from rlkit.messages import logger
from rlkit.planning.logs import acted_columns, observed_columns
from rlkit.planning.machine import probe_machine
from rlkit.plugins.commands import Invocation

_PREFIX, _MOST_REASONS = "policy_", 5


def predict(invocation: Invocation) -> None:
    asked = invocation.config
    if asked.data.path is None:
        raise ConfigError("command=predict needs data.path: a CSV or Parquet file of new rows.")
    if asked.out:
        require_a_table_name(asked.out)
        unused_path(asked.out)
    saved = open_asked(asked)
    config, name = saved.config_with(asked, invocation.keys, MODEL_CODE), saved.choose(asked.policy)
    predictor = Predictor(saved.network(name, config), env := saved.env(name))
    needs = predictor.needs(observed_columns(saved.config), asked.data.columns.get("obs") or ())
    as_read = with_keys_of_a_recording(config, env, invocation.keys)
    new = read_new_rows(as_read, asked.data, needs, probe_machine("cpu").memory_bytes)

    seed = None if asked.evaluation.deterministic else config.seed
    actions = predictor.actions(new, acted_columns(config), seed)
    sources = stored_coverage(saved.policies[name], predictor.features)
    if not sources:
        logger.info("the checkpoint has no record of its observations, so none can be judged.")
    elif not any(len(source.centres) for source in sources):
        logger.info("the checkpoint has only each value's range, so each is judged by itself.")
    unfamiliar, why = predictor.flags(new, sources)
    added = _beside(new.table.names, actions)
    flags = _beside([*new.table.names, *added], {"unfamiliar": unfamiliar, "why": why})

    first = new.table.files[0]
    suffix = ".parquet" if first.has_types else ".tsv" if is_tsv(first.path) else ".csv"
    path = unused_path(asked.out or invocation.directory / f"predictions{suffix}")
    write_atomically(path, extended(new.table, added | flags, path, new.config))
    print(_in_words(len(new.rows), added, unfamiliar, why, path))


def _beside(taken: Iterable[str], columns: Mapping[str, pa.Array]) -> dict[str, pa.Array]:
    """Return the columns under names that the table does not have."""
    plain, prefix = set(map(plain_name, taken)), ""
    while any(plain_name(prefix + name) in plain for name in columns):
        prefix += _PREFIX
    return {prefix + name: column for name, column in columns.items()}


def _in_words(
    acted: int, actions: Iterable[str], unfamiliar: pa.Array, why: pa.Array, path: Path
) -> str:
    lines = [f"Wrote {', '.join(actions)} for {acted:,} of {len(why):,} rows."]
    if judged := len(unfamiliar) - unfamiliar.null_count:
        count = pc.sum(unfamiliar).as_py()
        lines.append(f"Unlike what the policy was trained on: {count:,} ({count / judged:.1%}).")
    reasons = sorted(why.drop_null().value_counts().to_pylist(), key=lambda x: -x["counts"])
    lines += [f"  {x['counts']:>9,}  {x['values']}" for x in reasons[:_MOST_REASONS]]
    return "\n".join([*lines, f"Results: {path}"])
