"""What the commands do, as Python functions. Each imports only what it uses."""

import os

type PathLike = str | os.PathLike[str]
