"""How hard the property tests try: the same examples every time, unless more are asked for."""

import os

from hypothesis import HealthCheck, settings

EXAMPLES = int(os.environ.get("RACKSLICE_EXAMPLES", "0"))


def effort(examples, **more):
    return settings(
        max_examples=EXAMPLES or examples,
        derandomize=not EXAMPLES,
        database=None,
        deadline=None,
        print_blob=True,
        suppress_health_check=list(HealthCheck),
        **more,
    )
