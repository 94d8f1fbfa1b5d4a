"""Random programs, compared with eager mode as it runs op by op."""

import fused  # noqa: F401
