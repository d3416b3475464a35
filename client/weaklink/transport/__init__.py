"""Getting calls to a service and back: a private one, a shared one, or a cluster of them."""

import os

os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Read on import.
