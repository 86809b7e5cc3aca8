"""How many of a test's cases are tried. With RLKIT_THOROUGH=1 all are, which takes far longer."""

import os

from hypothesis import strategies as st

IS_THOROUGH = bool(os.environ.get("RLKIT_THOROUGH"))
SOMETIMES = st.just(True) if IS_THOROUGH else st.sampled_from([False, False, False, True])
"""For `fast_path`, in a property that is not about it. Compiling is most of an example's time."""


def sample(cases, one_in):
    return list(cases)[:: 1 if IS_THOROUGH else one_in]


def half_of(examples):
    return examples if IS_THOROUGH else examples // 2
